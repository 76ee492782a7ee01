package host

import (
	"fmt"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// encodeOptional encodes the commands that a driver can do without.
func encodeOptional(command plugins.Command, out *pb.Request) {
	switch c := command.(type) {
	case plugins.ResizeCQ:
		out.Body = &pb.Request_ResizeCq{ResizeCq: &pb.ResizeCQ{Cq: object(c.Context, c.CQ), Ring: wire.ToRing(c.Ring), Entries: c.Entries}}
	case plugins.CreateSRQ:
		out.Body = &pb.Request_CreateSrq{CreateSrq: &pb.CreateSRQ{Srq: object(c.Context, c.SRQ), Ring: wire.ToRing(c.Ring), Sges: c.SGEs}}
	case plugins.ModifySRQ:
		out.Body = &pb.Request_ModifySrq{ModifySrq: &pb.ModifySRQ{
			Srq: object(c.Context, c.SRQ), Ring: wire.ToRing(c.Ring), Entries: c.Entries, SetLimit: c.SetLimit, Limit: c.Limit, Serial: c.Serial,
		}}
	case plugins.QuerySRQ:
		out.Body = &pb.Request_QuerySrq{QuerySrq: object(c.Context, c.SRQ)}
	case plugins.DestroySRQ:
		out.Body = &pb.Request_DestroySrq{DestroySrq: object(c.Context, c.SRQ)}
	case plugins.AllocMW:
		out.Body = &pb.Request_AllocMw{AllocMw: &pb.AllocMW{Mw: object(c.Context, plugins.Handle(c.Key)), Pd: uint32(c.PD), Type: uint32(c.Type)}}
	case plugins.DeallocMW:
		out.Body = &pb.Request_DeallocMw{DeallocMw: object(c.Context, plugins.Handle(c.Key))}
	case plugins.AttachMulticast:
		out.Body = &pb.Request_AttachMulticast{AttachMulticast: &pb.Member{Qp: object(c.Context, c.QP), Group: c.Group[:]}}
	case plugins.DetachMulticast:
		out.Body = &pb.Request_DetachMulticast{DetachMulticast: &pb.Member{Qp: object(c.Context, c.QP), Group: c.Group[:]}}
	default:
		panic(fmt.Sprintf("host: command %T has no encoding", c))
	}
}
