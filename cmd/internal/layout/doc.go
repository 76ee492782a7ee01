// Package layout holds only tests, which check the source tree against the
// rules of the architecture that the compiler cannot enforce: which way imports
// go, what core may touch, where locks and atomics may be, what the top level
// holds, and which packages must say that they are not stable.
package layout
