package client

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This goes round the socket, through which so many ids would take a minute.
func TestIDsAreLimited(t *testing.T) {
	var (
		rdmaCM cmClient
		ibcm   ibcmClient
	)
	for name, c := range map[string]struct {
		create func() error
		remove func(abi.Handle)
	}{
		"RDMA-CM": {func() error { _, err := rdmaCM.newID(new(channel), cm.PortSpaceTCP, ib.RC); return err }, rdmaCM.ids.Remove},
		"IB CM":   {func() error { _, err := ibcm.newID(); return err }, ibcm.ids.Remove},
	} {
		for i := range 262_144 {
			if err := c.create(); err != nil {
				t.Fatalf("%s: id %d: %v", name, i+1, err)
			}
		}
		if err := c.create(); !errors.Is(err, syscall.ENOMEM) || !strings.Contains(err.Error(), "262144 ids") {
			t.Errorf("%s: one more gives %v", name, err)
		}
		c.remove(1)
		if err := c.create(); err != nil {
			t.Errorf("%s: after one has gone: %v", name, err)
		}
	}
}
