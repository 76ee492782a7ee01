package packet

// Decode fills b from one packet, given from its BTH to its pad, without the
// ICRC. It keeps b.Route, which is the caller's to set, and replaces every
// other field. b.Payload aliases pkt. After an error b means nothing.
//
// First and Last are both set for a message that is one packet, as a READ
// request, an atomic, an acknowledgement and a datagram always are. Reserved
// bits and the contents of the pad are ignored.
func Decode(pkt []byte, b *Burst) error {
	bth, rest, err := SplitBTH(pkt)
	if err != nil {
		return err
	}
	if bth.Version() != 0 {
		return ErrVersion
	}
	if !bth.Opcode().Known() {
		return ErrOpcode
	}
	f := &formats[bth.Opcode()]
	route := b.Route
	*b = Burst{}
	b.Route = route
	b.Service, b.Op = f.service, f.op
	b.First, b.Last = f.has(first), f.has(last)
	b.Solicited, b.AckRequest, b.Migrated = bth.Solicited(), bth.AckRequest(), bth.Migrated()
	b.Flags, b.PKey, b.DestQP, b.PSN = bth.Flags(), bth.PKey(), bth.DestQP(), bth.PSN()

	if rest, err = b.decodeExtensions(f, rest); err != nil {
		return err
	}
	switch pad := bth.Pad(); {
	case len(rest)%4 != 0 || len(rest) < pad:
		return ErrPad
	case len(rest) > 0 && !f.has(withPayload):
		return ErrPayload
	default:
		size := len(rest) - pad
		b.Payload = rest[:size:size]
		return nil
	}
}

// decodeExtensions reads the headers that f calls for, in wire order, and
// returns what follows them.
func (b *Burst) decodeExtensions(f *format, rest []byte) ([]byte, error) {
	if f.has(withDETH) {
		h, after, err := SplitDETH(rest)
		if err != nil {
			return nil, err
		}
		b.QKey, b.SourceQP, rest = h.QKey(), h.SourceQP(), after
	}
	if f.has(withFETH) {
		h, after, err := split[feth](rest, fethLen)
		if err != nil {
			return nil, err
		}
		b.Scope, rest = h.scope(), after
	}
	if f.has(withRETH) {
		h, after, err := SplitRETH(rest)
		if err != nil {
			return nil, err
		}
		b.Addr, b.RKey, b.Length, rest = h.Addr(), h.RKey(), h.Length(), after
	}
	if f.has(withAtomicETH) {
		h, after, err := SplitAtomicETH(rest)
		if err != nil {
			return nil, err
		}
		b.Addr, b.RKey, b.Swap, b.Compare, rest = h.Addr(), h.RKey(), h.Swap(), h.Compare(), after
	}
	if f.has(withAETH) {
		h, after, err := SplitAETH(rest)
		if err != nil {
			return nil, err
		}
		b.Syndrome, b.MSN, rest = h.Syndrome(), h.MSN(), after
	}
	if f.has(withAtomicAckETH) {
		h, after, err := SplitAtomicAckETH(rest)
		if err != nil {
			return nil, err
		}
		b.Original, rest = h.Original(), after
	}
	if f.has(withImmediate) {
		h, after, err := SplitImmDt(rest)
		if err != nil {
			return nil, err
		}
		b.HasImmediate, b.Immediate, rest = true, h.Immediate(), after
	}
	if f.has(withInvalidate) {
		h, after, err := SplitIETH(rest)
		if err != nil {
			return nil, err
		}
		b.HasInvalidate, b.Invalidate, rest = true, h.RKey(), after
	}
	return rest, nil
}
