// Package dropin tests that Verbena is never the cause of a failure: under
// debuggers and sanitizers, with another C library, in daemons and harnesses,
// and for the tools that ask netlink.
package dropin
