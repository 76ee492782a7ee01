// Package interop tests Verbena on a real wire, with stock programs: against
// Linux's own connection manager and Soft-RoCE, and between two stacks in
// separate network namespaces. Wireshark reads every packet that crosses.
//
// The tests have the build tag interop and need root, to make the networks.
// Verbena itself runs unprivileged. Run them with `make interop`, or some with
//
//	.ci/interop -run 'TestPrograms/linux-server/rping'
//	LINUX_PEER_CM=0 .ci/interop -run 'TestUmadPrograms'
//
// Most tests run on each of four topologies:
//
//	linux-server  Verbena connects to Linux
//	linux-client  Linux connects to Verbena
//	ipv4, ipv6    one Verbena connects to another, over a veth pair
package interop
