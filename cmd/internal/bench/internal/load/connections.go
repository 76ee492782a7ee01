package load

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// connections establishes cm_ids that have no queue pairs, and holds them all.
func (j Job) connections(ctx context.Context) ([]float64, error) {
	// A batch stays within a listener's backlog.
	const batch = 100
	session, err := rdma.Join(ctx, j.Client)
	if err != nil {
		return nil, err
	}
	client, clientErr := session.Device(ctx, "vb0")
	server, serverErr := session.Device(ctx, "vb1")
	if err := errors.Join(clientErr, serverErr); err != nil {
		return nil, err
	}
	listener, err := server.NewCMID(ctx)
	if err != nil {
		return nil, err
	}
	request := cm.REQParams{QPType: ib.RC, RemoteResponseTimeout: 22, LocalResponseTimeout: 22, MaxCMRetries: 15}
	request.Path = cm.RoCEPath(1, netip.AddrPortFrom(j.Address.Prev(), 0), netip.AddrPortFrom(j.Address, 0), ib.MTU4096)
	request.ServiceID, err = listener.Listen(cm.AssignServiceID)
	if err != nil {
		return nil, err
	}

	began := time.Now()
	for made := 0; made < j.Count; made += batch {
		request.QP.QPN = ib.FirstQPN + ib.QPN(made)
		if err := establish(ctx, client, listener, request, min(batch, j.Count-made)); err != nil {
			return nil, fmt.Errorf("after %d connections: %w", made, err)
		}
	}
	took, resident := time.Since(began), uint64(0)
	if j.Stack != 0 {
		resident, err = host.PeakMemory(j.Stack)
	}
	return []float64{took.Seconds(), float64(resident)}, err
}

// establish makes count connections, with QP numbers from the request's on.
func establish(ctx context.Context, client *rdma.Device, listener *rdma.CMID, request cm.REQParams, count int) (err error) {
	expect := func(id *rdma.CMID, want cm.Event) (event rdma.CMEvent) {
		if err == nil {
			if event, err = id.Next(ctx); err == nil && event.Type != want {
				err = fmt.Errorf("got %v, want %v", event.Type, want)
			}
		}
		return event
	}
	active, passive := make([]*rdma.CMID, count), make([]*rdma.CMID, count)
	for i := 0; i < count && err == nil; i++ {
		if active[i], err = client.NewCMID(ctx); err == nil {
			err = active[i].SendREQ(request)
		}
		request.QP.QPN++
	}
	for i := range passive {
		if event := expect(listener, cm.REQReceived); err == nil {
			passive[i] = event.Request
			err = passive[i].SendREP(cm.REPParams{QP: cm.QPParams{QPN: event.Peer.QPN}})
		}
	}
	for _, id := range active {
		if expect(id, cm.REPReceived); err == nil {
			err = id.SendRTU(nil)
		}
	}
	for _, id := range passive {
		expect(id, cm.RTUReceived)
	}
	return err
}
