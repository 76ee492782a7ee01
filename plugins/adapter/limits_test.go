package adapter_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// modest is a fabric with one option and one limit of its own.
type modest struct{ *cable }

func (modest) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	var colour string
	return adapter.Model{Limits: ib.Limits{QPs: 100}}, spec.Options.Decode(map[string]any{"colour": &colour})
}

func describeWith(options string) (ib.Limits, error) {
	attr, err := adapter.New(modest{}).Describe(plugins.DeviceSpec{Options: plugins.Options(options)})
	return attr.Limits, err
}

func TestLimitsComeFromTheModelAndTheOptions(t *testing.T) {
	want := must.Get(describeWith(""))
	if want.QPs != 100 || want.SGEs != 32 {
		t.Fatalf("without options: %+v", want)
	}
	want.CQEntries, want.ReadDepth = 500, 4
	if got := must.Get(describeWith("colour = 'red'\n[limits]\nmax_cqe = 500\nmax_qp_rd_atom = 4")); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	want.MessageBytes = 1 << 20
	if got := must.Get(describeWith("[Limits]\nMAX_CQE = '500'\nmax-qp-rd-atom = 4\nmax_msg_sz = '1 MiB'")); got != want {
		t.Errorf("as people write them: got %+v, want %+v", got, want)
	}
}

func TestMistakenLimitsAreExplained(t *testing.T) {
	for options, want := range map[string]string{
		"limits = 3":                         "options.limits: this is not a table",
		"limits = { max_qp = 101 }":          "options.limits.max_qp: 101 is out of range; give 1 to 100",
		"limits = { max_qp = -1 }":           "options.limits.max_qp: -1 is out of range",
		"limits = { max_qp_rd_atom = 257 }":  "give 1 to 128",
		"limits = { max_qp = 'many' }":       "options.limits.max_qp: many is not an integer",
		"limits = { max_qps = 1 }":           "options.limits.max_qps: unknown key; did you mean \"max_qp\"? (the limits are max_ah, ",
		"limits = { max_qp = 1 }\ncolor = 1": "options.color: unknown key",
	} {
		_, err := describeWith(options)
		if _, ok := errors.AsType[*plugins.SpecError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", options, err, want)
		}
	}
}
