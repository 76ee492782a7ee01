//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// unaligned takes several packets, the last of them short and padded.
const unaligned = 4099

var programs = []stock{
	rping(10, unaligned),
	ucmatose(),
	udaddy(),
	pingpong("ibv_rc_pingpong", ib.RC, unaligned),
	pingpong("ibv_uc_pingpong", ib.UC, unaligned),
	pingpong("ibv_ud_pingpong", ib.UD, 513),
	perftest("ib_send_bw", packet.OpSend, 100, unaligned),
	perftest("ib_write_bw", packet.OpWrite, 100, unaligned),
	perftest("ib_read_bw", packet.OpReadResponse, 100, unaligned),
	perftest("ib_atomic_bw", packet.OpFetchAdd, 100, 0),
}

func TestPrograms(t *testing.T) {
	for _, kind := range topologies {
		t.Run(kind.name, func(t *testing.T) {
			for _, s := range programs {
				t.Run(s.name, func(t *testing.T) {
					l := kind.make(t, withOffload)
					l.run(s)
					packets := l.near.stop()
					for _, o := range s.operations {
						if !packets.holds(o) {
							t.Errorf("the capture has no packet of the kind %+v", o)
						}
					}
				})
			}
		})
	}
}

// Segments that the kernel cuts from one send each have their own IPv4
// identification, which the ICRC covers. Retransmission would hide a wrong guess.
func TestLargeTransfers(t *testing.T) {
	for _, o := range []offload{withOffload, withoutOffload} {
		t.Run(fmt.Sprintf("offload=%t", o), func(t *testing.T) {
			onEveryTopology(t, o, func(t *testing.T, l link) {
				const largestPing = 65535
				l.run(rping(10, largestPing))
				l.run(perftest("ib_write_bw", packet.OpWrite, 5, 1<<20))
				l.run(perftest("ib_read_bw", packet.OpReadResponse, 5, 1<<20))
				if offloaded := l.near.counter(offloadedPackets); (offloaded > 0) != bool(o) {
					t.Errorf("%d packets were offloaded", offloaded)
				}
				// Every stack's count of bad ICRCs is checked as it ends. Linux keeps
				// none, but reports the gaps, and the tap's queue holds a whole window.
				if naks := l.near.counter(rxSequenceNaks); naks > 0 && l.hasLinux() {
					t.Errorf("Linux missed packets %d times", naks)
				}
			})
		})
	}
}
