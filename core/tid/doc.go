// Package tid is Omni-Path's TID RDMA, and the OPFN exchange that turns it on,
// as an extension of package qp's RC transport.
//
// For a large READ or WRITE, the end that will receive the data, the sink, maps
// its buffer in a [Context], one segment at a time, and gives the other end, the
// source, a list of entries. Each data packet names an entry and an offset.
//
//	READ    requester (sink)     -- READ_REQ, entries ->   responder (source)
//	                             <- READ_RESP ... ------
//
//	WRITE   requester (source)   -- WRITE_REQ --------->   responder (sink)
//	                             <- WRITE_RESP, entries
//	                             -- WRITE_DATA ... ---->
//	                             <- ACK ----------------
//
// Like package qp it owns no socket, clock or memory. A [Conn]'s [State] is all
// that must survive a crash: the Context is rebuilt from the States.
//
// Verbs has no code for an MTU of 8192, so a packet always holds one page.
//
// The package may change between releases.
package tid
