package ib

// IsMulticast reports whether g names a group. On RoCEv2 that is an IP
// multicast address of either version.
func (g GID) IsMulticast() bool { return g.Addr().IsMulticast() }
