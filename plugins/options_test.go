package plugins_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/plugins"
)

func TestOptionsSetOnlyWhatTheyName(t *testing.T) {
	wire, port := "local", uint16(1)
	if err := plugins.Options("port = 4791").Decode(map[string]any{"wire": &wire, "port": &port}); err != nil || wire != "local" || port != 4791 {
		t.Errorf("got %q, %d, %v", wire, port, err)
	}
}

func TestOptionsAsPeopleWriteThem(t *testing.T) {
	var (
		size    int
		port    uint16
		offload bool
		wait    time.Duration
	)
	err := plugins.Options("Max-Len = '256 KiB'\nPORT = '4791'\noffload = 'yes'\nwait = '2 sec'").Decode(
		map[string]any{"max_len": &size, "port": &port, "offload": &offload, "wait": &wait})
	if err != nil || size != 256<<10 || port != 4791 || !offload || wait != 2*time.Second {
		t.Errorf("got %d, %d, %v, %v, %v", size, port, offload, wait, err)
	}
}

func TestMistakenOptionsNameKeyAndRemedy(t *testing.T) {
	known := map[string]any{"wire": new(string), "port": new(uint16), "zeal": new(time.Duration)}
	for _, c := range []struct {
		options     plugins.Options
		into        map[string]any
		key, remedy string
	}{
		{`wyre = "udp"`, known, "options.wyre", "options are port, wire"},
		{`wire = "udp"`, nil, "options.wire", "has no options"},
		{`wire = 3`, known, "options.wire", "type string"},
		{`port = 70000`, known, "options.port", "type uint16"},
		{`port = "64k"`, known, "options.port", "type uint16"},
		{`wyre = "udp"`, known, "options.wyre", `did you mean "wire"?`},
		{"Wire = 'udp'\nwire = 'udp'", known, "options.wire", "keep one"},
		{`zeal = 50`, known, "options.zeal", "with its unit"},
		{`zeal = "50"`, known, "options.zeal", "with its unit"},
		{`wire =`, known, "options", "TOML table"},
	} {
		err := c.options.Decode(c.into)
		if mistake, ok := errors.AsType[*plugins.SpecError](err); !ok || mistake.Key != c.key || !strings.Contains(mistake.Remedy, c.remedy) {
			t.Errorf("%s: got %v, want %s and %q", c.options, err, c.key, c.remedy)
		}
	}
}
