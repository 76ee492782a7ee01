package nldev

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// table says how one kind of resource is listed.
type table struct {
	kind                 msg.ResourceKind
	table, entry, number attr
	write                func(encoder, *msg.Resource)
}

var (
	pds      = table{msg.ResourcePD, attrResPD, attrResPDEntry, attrResPDN, writePD}
	cqs      = table{msg.ResourceCQ, attrResCQ, attrResCQEntry, attrResCQN, writeCQ}
	qps      = table{msg.ResourceQP, attrResQP, attrResQPEntry, attrResLQPN, writeQP}
	cmIDs    = table{msg.ResourceCMID, attrResCMID, attrResCMIDEntry, attrResCMIDN, writeCMID}
	mrs      = table{msg.ResourceMR, attrResMR, attrResMREntry, attrResMRN, writeMR}
	contexts = table{msg.ResourceContext, attrResCtx, attrResCtxEntry, attrResCtxN, func(encoder, *msg.Resource) {}}
	srqs     = table{msg.ResourceSRQ, attrResSRQ, attrResSRQEntry, attrResSRQN, writeSRQ}
)

func (r *request) summaries() (records []record, err error) {
	devices, err := r.namedDevices()
	for _, d := range devices {
		rows, err := r.stack.Resources(r.ctx, d.Index, false)
		if err != nil {
			return nil, err
		}
		counts := map[msg.ResourceKind]uint64{}
		for _, row := range rows {
			counts[row.Kind]++
		}
		records = append(records, func(e encoder) {
			writeHandle(e, &d)
			nest(e, attrResSummary, func(e encoder) {
				for _, t := range []table{pds, cqs, qps, cmIDs, mrs, contexts, srqs} {
					nest(e, attrResSummaryEntry, func(e encoder) {
						e.String(attrResSummaryEntryName, string(t.kind))
						e.Uint64(attrResSummaryEntryCurr, counts[t.kind])
					})
				}
			})
		})
	}
	return records, err
}

// list answers with all of a kind, or with the one whose number is given. As in
// Linux, a queue pair or an id is listed under its port, or else under none.
func (t table) list(r *request) (records []record, err error) {
	d, port, err := r.port(false)
	if err != nil {
		return nil, err
	}
	rows, err := r.stack.Resources(r.ctx, d.Index, t.kind == msg.ResourceQP)
	rows = slices.DeleteFunc(rows, func(row msg.Resource) bool {
		return row.Kind != t.kind || port != 0 && row.Port != port || row.Kind == msg.ResourceQP && row.Attr == nil
	})
	slices.SortFunc(rows, func(a, b msg.Resource) int { return cmp.Compare(a.Number, b.Number) })
	entry := func(e encoder, row *msg.Resource) {
		e.Uint32(t.number, uint32(row.Number))
		if row.Port != 0 {
			e.Uint32(attrPortIndex, uint32(row.Port))
		}
		t.write(e, row)
		e.Uint32(attrResPID, uint32(row.PID))
	}
	if !r.dump {
		number, given := r.number(t.number)
		i := slices.IndexFunc(rows, func(row msg.Resource) bool { return row.Number == msg.ResourceNumber(number) })
		switch {
		case !given:
			return nil, syscall.EINVAL
		case i < 0:
			return nil, cmp.Or(err, error(syscall.ENOENT))
		}
		return []record{func(e encoder) { writeHandle(e, d); entry(e, &rows[i]) }}, nil
	}
	// An entry has at most about 400 bytes.
	for some := range slices.Chunk(rows, 8) {
		records = append(records, func(e encoder) {
			writeHandle(e, d)
			nest(e, t.table, func(e encoder) {
				for i := range some {
					nest(e, t.entry, func(e encoder) { entry(e, &some[i]) })
				}
			})
		})
	}
	return records, err
}

func writePD(e encoder, pd *msg.Resource) {
	e.Uint32(attrResLocalDMALKey, 0)
	e.Uint64(attrResUsecnt, uint64(pd.Users))
	e.Uint32(attrResCtxN, uint32(pd.Context))
}

func writeCQ(e encoder, cq *msg.Resource) {
	e.Uint32(attrResCQE, uint32(cq.Size))
	e.Uint64(attrResUsecnt, uint64(cq.Users))
	e.Uint8(attrDevDIM, 0)
	e.Uint32(attrResCtxN, uint32(cq.Context))
}

func writeMR(e encoder, mr *msg.Resource) {
	e.Uint32(attrResRKey, uint32(mr.RKey))
	e.Uint32(attrResLKey, uint32(mr.LKey))
	e.Uint64(attrResMRLen, mr.Size)
	e.Uint32(attrResPDN, uint32(mr.PD))
}

func writeQP(e encoder, qp *msg.Resource) {
	if qp.QPType != ib.UD {
		e.Uint32(attrResRQPN, uint32(qp.Attr.DestQPN))
		e.Uint32(attrResRQPSN, uint32(qp.Attr.RecvPSN))
		e.Uint8(attrResPathMigState, uint8(qp.Attr.Migration))
	}
	e.Uint32(attrResSQPSN, uint32(qp.Attr.SendPSN))
	e.Uint8(attrResType, uint8(qp.QPType))
	e.Uint8(attrResState, uint8(qp.Attr.State))
	e.Uint32(attrResPDN, uint32(qp.PD))
}

func writeSRQ(e encoder, srq *msg.Resource) {
	const basic, mostRanges = 0, 16
	e.Uint8(attrResType, basic)
	e.Uint32(attrResPDN, uint32(srq.PD))
	// Consecutive numbers make a range.
	var ranges [][2]ib.QPN
	for _, qpn := range slices.Sorted(slices.Values(srq.QPs)) {
		if last := len(ranges) - 1; last >= 0 && ranges[last][1]+1 == qpn {
			ranges[last][1] = qpn
		} else {
			ranges = append(ranges, [2]ib.QPN{qpn, qpn})
		}
	}
	nest(e, attrResQP, func(e encoder) {
		for _, each := range ranges[:min(len(ranges), mostRanges)] {
			nest(e, attrResQPEntry, func(e encoder) {
				if each[0] == each[1] {
					e.Uint32(attrResLQPN, uint32(each[0]))
					return
				}
				e.Uint32(attrMinRange, uint32(each[0]))
				e.Uint32(attrMaxRange, uint32(each[1]))
			})
		}
	})
}

func writeCMID(e encoder, id *msg.Resource) {
	for _, qpn := range id.QPs {
		e.Uint32(attrResLQPN, uint32(qpn))
		e.Uint8(attrResType, uint8(id.QPType))
	}
	e.Uint32(attrResPS, uint32(id.ID.Space))
	e.Uint8(attrResState, uint8(id.ID.State))
	dest := id.ID.Dest
	if !dest.IsValid() {
		dest = netip.AddrPortFrom(netip.PrefixFrom(id.ID.Source.Addr(), 0).Masked().Addr(), 0)
	}
	e.Bytes(attrResSrcAddr, sockaddrStorage(id.ID.Source))
	e.Bytes(attrResDstAddr, sockaddrStorage(dest))
}

func sockaddrStorage(addr netip.AddrPort) []byte {
	storage := make([]byte, 128)
	copy(storage, abi.Append(nil, abi.SockaddrOf(addr)))
	return storage
}
