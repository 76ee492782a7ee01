package metrics

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/verbena-rdma/verbena/core/abi"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("verbena_"+name, help, labels, nil)
}

func perPort(name, help string, labels ...string) *prometheus.Desc {
	return describe(name, help, append([]string{"device", "port"}, labels...)...)
}

// No label holds a cm_id or a client, so the series do not grow with traffic.
var (
	deviceUp    = describe("device_up", "Whether the device is present.", "device")
	portUp      = perPort("port_up", "Whether the port is active.")
	driverUp    = describe("driver_up", "Whether the driver's process is running.", "driver")
	nodeUp      = describe("node_up", "Whether this node's control link reaches that one.", "node")
	restarts    = describe("restarts_total", "Restarts of a driver, a device or a port.", "path")
	connections = describe("connections", "The device's cm_ids, by state.", "device", "state")
	clients     = describe("clients", "Open devices, and processes that use RDMA-CM.")
	listeners   = describe("listeners", "Listening RDMA-CM ids.")
	fired       = describe("rule_fired_total", "Firings of a fault rule.", "rule")

	packets     = perPort("packets_total", "Packets of queue pairs.", "direction")
	payload     = perPort("payload_bytes_total", "Payload of queue pairs' packets.", "direction")
	mads        = perPort("mads_total", "Management datagrams.", "direction")
	naks        = perPort("naks_total", "Negative acknowledgements.", "direction", "kind")
	retries     = perPort("retries_total", "Retransmissions that spent one of a queue pair's retries.")
	ackTimeouts = perPort("ack_timeouts_total", "Acknowledgements that did not come in time.")
	failures    = perPort("error_completions_total", "Completions with an error other than a flush.")
	drops       = perPort("drops_total", "Packets that were dropped.", "reason")
	cmMessages  = perPort("cm_messages_total", "Connection management messages.", "direction", "message")
	cmRepeats   = perPort("cm_repeats_total", "CM messages that were sent again, or received again.", "direction", "message")
	// A driver names its own counters, so these names are labels and not metrics.
	other = describe("counter", "Any other counter, under its name in verbena counters.", "path", "name")
)

// series is a metric of a port, with the labels that follow the device and the port.
type series struct {
	*prometheus.Desc
	labels []string
}

func with(d *prometheus.Desc, labels ...string) series { return series{d, labels} }

// portSeries is by a counter's name. After a slash comes one more label.
var portSeries = map[string]series{
	"tx_packets": with(packets, "tx"), "rx_packets": with(packets, "rx"),
	"tx_payload_bytes": with(payload, "tx"), "rx_payload_bytes": with(payload, "rx"),
	"tx_mads": with(mads, "tx"), "rx_mads": with(mads, "rx"),
	"tx_sequence_naks": with(naks, "tx", "sequence"), "rx_sequence_naks": with(naks, "rx", "sequence"),
	"tx_rnr_naks": with(naks, "tx", "rnr"), "rx_rnr_naks": with(naks, "rx", "rnr"),
	"retries": with(retries), "ack_timeouts": with(ackTimeouts), "error_completions": with(failures),
	"drops/":      with(drops),
	"cm_tx_msgs/": with(cmMessages, "tx"), "cm_rx_msgs/": with(cmMessages, "rx"),
	"cm_tx_retries/": with(cmRepeats, "tx"), "cm_rx_duplicates/": with(cmRepeats, "rx"),
}

type collector struct{ source Source }

// Describe names nothing, which spares the stack an inspection as it starts.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	answer, err := c.source(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(deviceUp, err)
		return
	}
	s := scrape(out)
	s.actors(answer.Actors)
	for path, counters := range answer.Counters {
		for name, value := range counters {
			s.counter(path, name, value)
		}
	}
	for _, rule := range answer.Report.Rules {
		if !rule.Removed {
			s.add(fired, prometheus.CounterValue, float64(rule.Fired), rule.Name)
		}
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) add(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(d, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(d, err)
	}
	s <- metric
}

func (s scrape) counter(path, name string, value uint64) {
	device, port, onPort := strings.Cut(path, "/port/")
	family := strings.SplitAfterN(name, "/", 2)
	if known, ok := portSeries[family[0]]; ok && onPort {
		s.add(known.Desc, prometheus.CounterValue, float64(value), slices.Concat([]string{device, port}, known.labels, family[1:])...)
	} else {
		s.add(other, prometheus.UntypedValue, float64(value), path, name)
	}
}

func (s scrape) actors(actors []abi.Actor) {
	type deviceState struct{ device, state string }
	cmIDs, kinds := map[deviceState]float64{}, map[abi.ActorKind]float64{}
	for _, a := range actors {
		kinds[a.Kind]++
		switch a.Kind {
		case abi.KindNode:
			s.add(nodeUp, prometheus.GaugeValue, oneIf(a.State == abi.NodeUp), a.Path)
		case abi.KindDriver:
			s.health(a, "RUNNING", driverUp, strings.TrimPrefix(a.Path, "driver/"))
		case abi.KindDevice:
			s.health(a, "ACTIVE", deviceUp, a.Path)
			cmIDs[deviceState{a.Path, "ESTABLISHED"}] += 0 // An alert needs a zero, not a gap.
		case abi.KindPort:
			device, port, _ := strings.Cut(a.Path, "/port/")
			s.health(a, "ACTIVE", portUp, device, port)
		case abi.KindCMID:
			device, _, _ := strings.Cut(a.Path, "/cm/")
			cmIDs[deviceState{device, a.State}]++
		}
	}
	for key, count := range cmIDs {
		s.add(connections, prometheus.GaugeValue, count, key.device, key.state)
	}
	s.add(clients, prometheus.GaugeValue, kinds[abi.KindClient])
	s.add(listeners, prometheus.GaugeValue, kinds[abi.KindListener])
}

func (s scrape) health(a abi.Actor, healthy string, up *prometheus.Desc, labels ...string) {
	s.add(up, prometheus.GaugeValue, oneIf(a.State == healthy), labels...)
	s.add(restarts, prometheus.CounterValue, float64(a.Restarts), a.Path)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
