// Package pin tests regions that keep their pages: those in shared memory, and all under `verbena run --pin`.
package pin
