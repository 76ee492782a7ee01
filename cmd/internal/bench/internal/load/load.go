// Package load holds the Go programs that the benchmark measures.
package load

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Kind names a program.
type Kind string

// The programs, and the figures that each returns.
const (
	// Verify returns the bytes that it has checked.
	Verify Kind = "verify"
	// MappedWrites returns bytes a second.
	MappedWrites Kind = "writes"
	// BesideIdle returns messages a second: alone, and beside Count idle queue pairs.
	BesideIdle Kind = "idle"
	// Connections returns the seconds that making Count took, and the most bytes
	// that Stack had resident by then.
	Connections Kind = "connections"
)

// Job is a program to run, from the device vb0 to vb1.
type Job struct {
	Kind  Kind
	Count int
	// Client and Server are the sockets of the devices' stacks, and Address is vb1's.
	Client, Server string
	Address        netip.Addr
	// Crowded is the socket of a second stack, with both devices.
	Crowded        string
	CrowdedAddress netip.Addr
	Stack          host.PID
}

// Run runs the program. What it makes is left for the process's end to free.
func (j Job) Run(ctx context.Context) ([]float64, error) {
	programs := map[Kind]func(context.Context) ([]float64, error){
		Verify: j.verify, MappedWrites: j.mappedWrites, BesideIdle: j.besideIdle, Connections: j.connections,
	}
	if program := programs[j.Kind]; program != nil {
		return program(ctx)
	}
	return nil, fmt.Errorf("there is no program %q", j.Kind)
}

// depth is how many requests a program keeps posted.
const depth = 64

// connection has a region at each end.
type connection struct {
	client, server *rdma.Endpoint
	near, far      *rdma.Region
}

func connect(ctx context.Context, clientSocket, serverSocket string, address netip.Addr) (*connection, error) {
	clients, clientErr := rdma.Join(ctx, clientSocket)
	servers, serverErr := rdma.Join(ctx, serverSocket)
	if err := errors.Join(clientErr, serverErr); err != nil {
		return nil, err
	}
	listener, err := servers.NewListener(ctx, netip.AddrPortFrom(address, 0))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	c, accepted := new(connection), make(chan error, 1)
	go func() {
		var err error
		c.server, err = listener.Next(ctx)
		if err == nil {
			_, err = c.server.NewQP(rdma.QPConfig{})
		}
		if err == nil {
			err = c.server.Accept(ctx, rdma.Params{})
		}
		accepted <- err
	}()
	c.client, err = clients.Resolve(ctx, netip.Addr{}, listener.Addr())
	if err == nil {
		_, err = c.client.NewQP(rdma.QPConfig{})
	}
	if err == nil {
		err = c.client.Connect(ctx, rdma.Params{})
	}
	if err != nil {
		return nil, err
	}
	return c, <-accepted
}

// allocator makes a region of a device's.
type allocator func(d *rdma.Device, size int, access ib.Access) (*rdma.Region, error)

var mapped allocator = (*rdma.Device).Alloc

// unmapped is the kind of memory that a stock program has. Go aligns a large
// slice to a page, as TID RDMA needs.
func unmapped(d *rdma.Device, size int, access ib.Access) (*rdma.Region, error) {
	return d.Register(make([]byte, size), access)
}

func (c *connection) allocate(alloc allocator, size int) error {
	const access = ib.AccessLocalWrite | ib.AccessRemote
	var nearErr, farErr error
	c.near, nearErr = alloc(c.client.Device(), size, access)
	c.far, farErr = alloc(c.server.Device(), size, access)
	return errors.Join(nearErr, farErr)
}

// reap waits for completions, and returns how many there were.
func reap(ctx context.Context, cq *rdma.CQ) (int, error) {
	var completions [depth]rdma.Completion
	n, err := cq.Wait(ctx, completions[:])
	for i := 0; i < n && err == nil; i++ {
		err = completions[i].Err()
	}
	return n, err
}

func reapAll(ctx context.Context, cq *rdma.CQ, count int) error {
	for count > 0 {
		n, err := reap(ctx, cq)
		if count -= n; err != nil {
			return err
		}
	}
	return nil
}
