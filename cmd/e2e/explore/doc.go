// Package explore tests `verbena explore` on programs with planted bugs.
package explore
