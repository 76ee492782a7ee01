// Package packet is the codec of the InfiniBand transport as RoCEv2 carries it.
//
// A UDP datagram holds one packet and its checksum:
//
//	| BTH | extension headers | payload | pad | ICRC |
//	 \_____________ Decode, Append __________/ Envelope
//
// State machines see neither bytes nor opcodes, only a [Burst]. To receive, a
// link strips the checksum with [Envelope.Check] or [Envelope.CheckAnyID] and
// calls [Decode]. To send, it takes each [Burst.Packet] through [Append] and
// [Envelope.AppendICRC]. Given buffers with room, none of them allocates.
package packet
