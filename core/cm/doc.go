// Package cm is the InfiniBand connection manager as pure state machines. It
// does no I/O and reads no clock: a call is told the time, if it needs it, and
// appends to a slice the [Effect] values that its caller must carry out.
//
// A [Conn] is one cm_id. A [Table] is one device's index of them, and decides
// where each received MAD goes. The two may have different owners:
//
//	         MAD                  Deliver, Start, DisconnectStale
//	port ----------> Table.Receive -------------------------------> Conn
//	     <----------               <-------------------------------
//	     Send, Count  Table.Update   a copy of the Conn, and its effects
//
// The Table's copies lag behind the real Conns, so it routes generously and
// each Conn checks again what it is given. The Table's owner must see a Conn's
// steps in order, and should call [Table.Update] before it carries out the
// effects of the same step.
//
// On the wire the package behaves as Linux 6.1 does, except that it can send
// LAP and APR, answers a DREQ for an id that is idle, and tells SIDR requests
// apart by source GID. It also has the parts of RDMA-CM over IP that need no
// state: service ids, the private data header and the defaults.
//
// This package may change between releases.
package cm
