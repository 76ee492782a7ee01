// Package metrics serves a stack's counters and states to Prometheus. It keeps
// none itself: each scrape asks the actors, as `verbena counters` does.
package metrics

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Whoever can reach the address can scrape, so what that costs is bounded.
const (
	maxConnections = 64
	maxScrapes     = 4
	maxHeaderBytes = 1 << 14
	timeout        = 10 * time.Second
)

// Source returns a stack's actors, counters and report.
type Source func(context.Context) (*abi.Answer, error)

// Serve answers GET /metrics on listener, until the server is closed.
func Serve(listener net.Listener, source Source, log *zap.Logger) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{source}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	complaints, _ := zap.NewStdLogAt(log, zap.WarnLevel) // The level is valid.
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: complaints, MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{
		Handler: mux, ErrorLog: complaints, MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout: timeout, WriteTimeout: 2 * timeout, IdleTimeout: timeout,
	}
	log.Info("serving metrics", zap.Stringer("address", listener.Addr()))
	go func() {
		if err := server.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", zap.Error(err))
		}
	}()
	return server
}
