// Package packaging holds the tests that install Verbena from a fresh clone, in
// each of the ways that the manual gives. `make test-package` runs them.
package packaging
