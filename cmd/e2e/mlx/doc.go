// Package mlx holds the tests that run the mlx driver's functions in whole
// stacks, through the Go API.
package mlx
