// Package must has the helpers that the tests of every layer share.
//
// The package may change between releases.
package must

import (
	"reflect"
	"testing"
)

// Get is for set-up, on any goroutine. A panic shows which call failed.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do is Get for a call that returns no value.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// ErrorOf returns only a call's error.
func ErrorOf[T any](_ T, err error) error { return err }

// Succeed ends the test at an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless two values are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
