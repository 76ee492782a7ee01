package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
)

// pingTimeout bounds each step, so that a broken path is reported, not awaited.
const pingTimeout = 10 * time.Second

func pingCommand() *cobra.Command {
	var (
		flags stackFlags
		count int
		size  = sizeFlag(4096)
	)
	cmd := &cobra.Command{
		Use:   "ping [ADDRESS]",
		Short: "Connect two devices, then send, write and read, verifying every byte",
		Long: `Connect two devices of one stack, then send, write and read, verifying every byte.

With an ADDRESS, test the link to another stack or to a Linux host instead. It is
asked for connections, five by default. Nothing need listen there, since a
rejection crosses the link as well.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (outcome error) {
			var peer netip.Addr
			if len(args) > 0 {
				var err error
				if peer, err = netip.ParseAddr(strings.Trim(args[0], "[] ")); err != nil {
					return fmt.Errorf("%q is not an IP address, such as 127.0.0.2", args[0])
				}
				if !cmd.Flags().Changed("count") {
					count = linkPings
				}
			}
			if count < 1 || count > 1e7 || size < 1 || size > 1<<30 {
				return errors.New("--count is from 1 to 10000000, and --size from 1 to 1073741824")
			}
			ctx, cancel := signal.NotifyContext(cmd.Context(), endingSignals()...)
			defer cancel()
			session, err := flags.open(ctx)
			if err != nil {
				return err
			}
			defer closeInto(&outcome, session)
			which, began := "a private stack", time.Now()
			if flags.joins() {
				which = "the stack at " + human.Printable(session.Socket())
			}
			if peer.IsValid() {
				err = pingLink(ctx, cmd.OutOrStdout(), session, peer, count)
			} else if err = ping(ctx, cmd.OutOrStdout(), session, count, int(size)); err != nil {
				explain(ctx, cmd.ErrOrStderr(), session, began)
			}
			if err != nil {
				return fmt.Errorf("%w (on %s)", err, which)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "that was on", which)
			return nil
		},
	}
	flags.addAll(cmd)
	cmd.Flags().IntVarP(&count, "count", "n", 100, "`number` of each operation")
	cmd.Flags().VarP(&size, "size", "s", "`bytes` in each, such as 64K")
	return cmd
}

// pingEnd is one end of the connection, with its buffer.
type pingEnd struct {
	*rdma.Endpoint
	buffer *rdma.Region
}

func newPingEnd(e *rdma.Endpoint, size int) (end pingEnd, err error) {
	end.Endpoint = e
	if _, err = e.NewQP(rdma.QPConfig{}); err == nil {
		end.buffer, err = e.Device().Register(make([]byte, size), ib.AccessLocalWrite|ib.AccessRemote)
	}
	return end, err
}

func ping(ctx context.Context, out io.Writer, session *rdma.Session, count, size int) error {
	began := time.Now()
	client, server, err := pingConnect(ctx, session, size)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "connected %s (%v) to %s (%v) in %v\n", client.Device().Name(), client.LocalAddr().Addr(),
		server.Device().Name(), client.RemoteAddr().Addr(), time.Since(began).Round(10*time.Microsecond))

	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
		times := make([]time.Duration, count)
		for i := range times {
			if times[i], err = pingOnce(ctx, op, client, server); err != nil {
				return fmt.Errorf("%v %d: %w", op, i+1, err)
			}
		}
		slices.Sort(times)
		fmt.Fprintf(out, "%-10v %d x %d bytes verified, median %v\n", op, count, size, times[count/2].Round(100*time.Nanosecond))
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return client.Disconnect(ctx)
}

// pingConnect connects to the stack's last device, from another if there is one.
func pingConnect(ctx context.Context, session *rdma.Session, size int) (client, server pingEnd, err error) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	names, err := session.Devices(ctx)
	if err != nil || len(names) == 0 {
		return client, server, errors.Join(err, rdma.ErrNoDevice)
	}
	device, err := session.Device(ctx, names[len(names)-1])
	if err != nil {
		return client, server, err
	}
	gids := device.Attr().Ports[0].GIDs
	listener, err := session.NewListener(ctx, netip.AddrPortFrom(gids[len(gids)-1].Addr(), 0))
	if err != nil {
		return client, server, err
	}
	defer listener.Close()

	accepted := make(chan error, 1)
	go func() {
		e, err := listener.Next(ctx)
		if err == nil {
			server, err = newPingEnd(e, size)
		}
		if err == nil {
			err = e.Accept(ctx, rdma.Params{})
		}
		accepted <- err
	}()
	e, err := session.Resolve(ctx, netip.Addr{}, listener.Addr())
	if err == nil {
		client, err = newPingEnd(e, size)
	}
	if err == nil {
		err = e.Connect(ctx, rdma.Params{})
	}
	if err != nil {
		cancel()
	}
	err = cmp.Or(err, <-accepted)
	return client, server, err
}

// pingOnce moves fresh random bytes, and returns how long that took.
func pingOnce(ctx context.Context, op ib.WROpcode, client, server pingEnd) (time.Duration, error) {
	// A wait that is answered at once never looks at its context.
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	from, to := client.buffer.Bytes(), server.buffer.Bytes()
	if op == ib.WRRead {
		from, to = to, from
	}
	rand.Read(from)
	if op == ib.WRSend {
		if err := server.QP().PostRecv(0, server.buffer.Span(0, len(to))); err != nil {
			return 0, err
		}
	}

	began := time.Now()
	err := client.QP().Post(rdma.Work{Op: op, Local: []ib.SGE{client.buffer.Span(0, len(to))}, Remote: server.buffer.Remote(0)})
	if err == nil {
		_, err = client.QP().SendCQ().Next(ctx)
	}
	took := time.Since(began)
	if err == nil && op == ib.WRSend {
		_, err = server.QP().RecvCQ().Next(ctx)
	}
	if err == nil && !bytes.Equal(from, to) {
		err = errors.New("the bytes that arrived are not those that were sent")
	}
	return took, err
}
