// Package e2e holds the end-to-end tests. They run the real command, Debian's
// unmodified RDMA programs and the C programs in testdata, as an ordinary user.
package e2e
