package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/cmd/internal/bench/internal/load"
)

// setup says what joins the client's device, vb0, to the server's, vb1.
type setup struct {
	name string
	// device is the keys that each has beside its name and port, and rules is
	// the rest of a stack's file.
	device, rules string
	// flags are for `verbena run`.
	flags []string
	// twoStacks gives each device a stack of its own.
	twoStacks bool
	// check, if not nil, makes sure from the client's counters that a row has
	// measured what it says.
	check func(counters map[string]uint64) error
}

const udpDevice = `options = { wire = "udp" }`

var (
	localWire = &setup{name: "the local wire"}
	sanitized = &setup{name: "the local wire, sanitized", flags: []string{"--sanitize"}}
	udpWire   = &setup{name: "the udp wire", device: udpDevice, twoStacks: true}
	// Each stack loses what it sends, so that data and answers alike are lost.
	lossyWire = &setup{
		name: "the udp wire with loss", device: udpDevice, twoStacks: true, check: checkLoss,
		rules: "[[fault]]\non = \"packet\"\nprobability = 0.01\ndo = \"drop\"",
	}
)

func checkLoss(counters map[string]uint64) error {
	lost := float64(counters["drops/fault"])
	if share := lost / (lost + float64(counters["tx_packets"])); !(share > 0.008 && share < 0.012) {
		return fmt.Errorf("%.2f%% of the packets were lost", 100*share)
	}
	return nil
}

// stack is a `verbena run` for other commands to join.
type stack struct {
	*process
	socket string
}

// bed is a setup that is running. Its two stacks may be the same one.
type bed struct {
	client, server *stack
	serverAddress  netip.Addr
}

func (b *bed) stop() {
	b.client.stop()
	b.server.stop()
}

func (m *machine) startBed(ctx context.Context, s *setup) (*bed, error) {
	// The UDP port is fixed, so the addresses are made to differ from run to run.
	client := netip.AddrFrom4([4]byte{127, byte(1 + rand.N(254)), byte(rand.N(256)), 1})
	b := &bed{serverAddress: client.Next()}
	device := func(name string, address netip.Addr) string {
		return fmt.Sprintf("[[device]]\nname = %q\nport = [{ address = \"%v\" }]\n%s\n", name, address, s.device)
	}
	near, far := device("vb0", client), device("vb1", b.serverAddress)
	var err error
	if !s.twoStacks {
		b.client, err = m.startStack(ctx, near+far+s.rules, s.flags...)
		b.server = b.client
		return b, err
	}
	b.client, err = m.startStack(ctx, near+s.rules, s.flags...)
	if err != nil {
		return nil, err
	}
	b.server, err = m.startStack(ctx, far+s.rules, s.flags...)
	if err != nil {
		b.client.stop()
	}
	return b, err
}

func (m *machine) startStack(ctx context.Context, config string, flags ...string) (*stack, error) {
	path := filepath.Join(m.dir, "stack.toml")
	if err := os.WriteFile(path, []byte(config), 0o644); err != nil {
		return nil, err
	}
	p := m.prepare(slices.Concat([]string{m.verbena, "run", "--config", path}, flags, []string{"--", "sh", "-c", `echo "$VERBENA_SOCKET"; exec sleep infinity`}))
	p.cmd.Stdout = nil
	announcement, err := p.cmd.StdoutPipe()
	if err == nil {
		err = p.start(ctx)
	}
	if err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(announcement).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the stack did not start: %w", errors.Join(p.wait(), err))
	}
	return &stack{p, strings.TrimSpace(line)}, nil
}

// on returns the words that run a command on a stack.
func (m *machine) on(s *stack, command string) []string {
	return slices.Concat([]string{m.verbena, "run", "--socket", s.socket, "--"}, strings.Fields(command))
}

// verify moves data that is checked over each setup that the rows use.
func (m *machine) verify(ctx context.Context, rows []*row) error {
	done := map[*setup]bool{nil: true}
	for _, r := range rows {
		if !done[r.setup] {
			done[r.setup] = true
			moved, err := m.load(ctx, r.setup, load.Verify, 0)
			if err != nil {
				return fmt.Errorf("verifying %s: %w", r.setup.name, err)
			}
			fmt.Fprintf(os.Stderr, "verified %.0f MB on %s\n", moved[0]/1e6, r.setup.name)
		}
	}
	return nil
}
