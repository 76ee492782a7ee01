package qp

import "github.com/verbena-rdma/verbena/core/ib"

// service is what differs between the types of queue pair.
type service struct {
	// reliable requests are acknowledged and retried. A connected queue pair has
	// one peer, and messages of several packets.
	reliable, connected bool
	opcodes             opcodeSet
}

type opcodeSet uint32

const (
	sends  opcodeSet = 1<<ib.WRSend | 1<<ib.WRSendImm
	writes opcodeSet = 1<<ib.WRWrite | 1<<ib.WRWriteImm
	locals opcodeSet = 1<<ib.WRBindWindow | 1<<ib.WRLocalInvalidate
	// answered need a response of their own, or a NAK if they fail.
	answered opcodeSet = 1<<ib.WRRead | 1<<ib.WRCompareSwap | 1<<ib.WRFetchAdd | 1<<ib.WRAtomicWrite | 1<<ib.WRFlush | 1<<ib.WRSendInvalidate
)

// services agrees with the table of opcodes in ibv_post_send(3).
var services = [1 << 8]service{
	ib.RC: {reliable: true, connected: true, opcodes: sends | writes | locals | answered},
	ib.UC: {connected: true, opcodes: sends | writes | locals},
	ib.UD: {opcodes: sends},
}

// Supports reports whether there are queue pairs of a type.
func Supports(t ib.QPType) bool { return services[t].opcodes != 0 }

func (q *QP) service() *service { return &services[q.Type] }

func (s *service) supports(op ib.WROpcode) bool { return s.opcodes>>op&1 != 0 }
