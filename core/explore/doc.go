// Package explore searches for the faults that break a program.
//
// A [Search] runs nothing itself. Its caller asks for a [Trial], runs the
// program under that trial's rules, and hands back the [Outcome]. Any number of
// trials may be under way at once.
//
// The package may change between releases.
package explore
