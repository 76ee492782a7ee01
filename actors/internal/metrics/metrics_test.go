package metrics

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

// everything has something for each metric.
func everything(context.Context) (*abi.Answer, error) {
	counters := map[string]uint64{"odd \"name\"\n{": 5, "drops": 6, "retries/late": 7}
	for name := range portSeries {
		counters[strings.Replace(name, "/", "/x", 1)] = 1
	}
	return &abi.Answer{
		Actors: []abi.Actor{
			{Path: "right", Kind: abi.KindNode, State: abi.NodeDown},
			{Path: "driver/roce", Kind: abi.KindDriver, State: "FAILED", Restarts: 11},
			{Path: "vb0", Kind: abi.KindDevice, State: "ACTIVE"},
			{Path: "vb0/port/2", Kind: abi.KindPort, State: "ACTIVE"},
			{Path: "vb0/cm/1", Kind: abi.KindCMID, State: "REQ_SENT"},
			{Path: "vb0/cm/2", Kind: abi.KindCMID, State: "REQ_SENT"},
		},
		Counters: map[string]map[string]uint64{"vb0/port/2": counters, "driver/roce": {"drops/mad_undelivered": 8}},
		Report:   &abi.Report{Rules: []abi.RuleReport{{Name: "r", Fired: 1, Removed: true}, {Name: "r", Fired: 2}}},
	}, nil
}

func get(t *testing.T, source Source) (status int, body string) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := Serve(listener, source, zap.NewNop())
	t.Cleanup(func() { server.Close() })
	response := must.Get(http.Get("http://" + listener.Addr().String() + "/metrics"))
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func TestScrape(t *testing.T) {
	_, body := get(t, everything)
	for _, want := range []string{
		`verbena_node_up{node="right"} 0`,
		`verbena_driver_up{driver="roce"} 0`,
		`verbena_restarts_total{path="driver/roce"} 11`,
		`verbena_connections{device="vb0",state="REQ_SENT"} 2`,
		`verbena_drops_total{device="vb0",port="2",reason="x"} 1`,
		`verbena_naks_total{device="vb0",direction="rx",kind="rnr",port="2"} 1`,
		`verbena_rule_fired_total{rule="r"} 2`,
		// A driver may call its counters anything.
		`verbena_counter{name="odd \"name\"\n{",path="vb0/port/2"} 5`,
		`verbena_counter{name="drops",path="vb0/port/2"} 6`,
		`verbena_counter{name="retries/late",path="vb0/port/2"} 7`,
		`verbena_counter{name="drops/mad_undelivered",path="driver/roce"} 8`,
	} {
		if !strings.Contains(body, "\n"+want+"\n") {
			t.Errorf("no %s in:\n%s", want, body)
		}
	}
}

func TestAStackThatDoesNotAnswerFailsTheScrape(t *testing.T) {
	status, body := get(t, func(context.Context) (*abi.Answer, error) { return nil, errors.New("no answer") })
	if status != http.StatusInternalServerError || !strings.Contains(body, "no answer") {
		t.Errorf("got %d: %s", status, body)
	}
}

func TestTheManualListsEveryMetric(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{everything})
	var served, listed []string
	for _, family := range must.Get(registry.Gather()) {
		names := []string{family.GetName()}
		for _, label := range family.GetMetric()[0].GetLabel() {
			names = append(names, label.GetName())
		}
		served = append(served, strings.Join(names, " "))
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `verbena_[^|]*\\|[^|]*").FindAllString(string(must.Get(os.ReadFile("../../../docs/watching.md"))), -1) {
		listed = append(listed, strings.Join(regexp.MustCompile(`\w+`).FindAllString(row, -1), " "))
	}
	if slices.Sort(listed); !slices.Equal(served, listed) {
		t.Errorf("served:\n%s\nin docs/watching.md:\n%s", strings.Join(served, "\n"), strings.Join(listed, "\n"))
	}
}
