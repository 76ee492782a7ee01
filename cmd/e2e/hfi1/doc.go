// Package hfi1 tests the hfi1 driver in whole stacks.
package hfi1
