package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

const (
	linkPings = 5
	// discardPort is as unlikely to have a listener as it is in TCP.
	discardPort = 9
)

// pingLink exchanges CM messages with a peer.
func pingLink(ctx context.Context, out io.Writer, session *rdma.Session, peer netip.Addr, count int) error {
	for range count {
		if err := askOnce(ctx, out, session, peer); err != nil {
			return err
		}
	}
	return nil
}

func askOnce(ctx context.Context, out io.Writer, session *rdma.Session, peer netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	e, err := session.Resolve(ctx, netip.Addr{}, netip.AddrPortFrom(peer, discardPort))
	if err != nil {
		return err
	}
	defer e.Close()
	if _, err := e.NewQP(rdma.QPConfig{}); err != nil {
		return err
	}
	began := time.Now()
	switch err := e.Connect(ctx, rdma.Params{}); {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, rdma.ErrUnreachable):
		return fmt.Errorf("%v gave no answer; check that it runs a stack at that address, and that no firewall drops UDP port 4791", peer)
	case err != nil && !errors.Is(err, rdma.ErrRejected):
		return err
	}
	fmt.Fprintf(out, "%v answered %s (%v) in %v\n", peer, e.Device().Name(), e.LocalAddr().Addr(), time.Since(began).Round(10*time.Microsecond))
	return nil
}
