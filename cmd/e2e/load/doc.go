// Package load tests a stack that has many of something, or runs short of something.
package load
