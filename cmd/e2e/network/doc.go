// Package network tests whole stacks through the Go API: the UDP wire on
// loopback, hostile traffic, the InfiniBand CM, the timeline, and many connections.
package network
