// Package compat runs the software that people use RDMA with, as Debian and
// conda-forge build it, on Verbena. Its tests have the build tag compat, and
// `make compat` runs them.
package compat
