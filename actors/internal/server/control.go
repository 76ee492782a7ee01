package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// controlTimeout bounds a query, which a frozen driver could otherwise hold.
const controlTimeout = 30 * time.Second

func (s *Server) control(ctx context.Context, c *connection, request []byte) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	encoded, err := s.answer(ctx, c, request)
	if err != nil {
		c.fail(err)
		return
	}
	err = fdpass.Send(c.UnixConn, abi.Append(nil, abi.ReplyHeader{}))
	for part := range slices.Chunk(encoded, abi.MaxFrame) {
		if err == nil {
			err = fdpass.Send(c.UnixConn, part)
		}
	}
}

func (s *Server) answer(ctx context.Context, c *connection, request []byte) (encoded []byte, err error) {
	var query abi.Query
	if err := json.Unmarshal(request, &query); err != nil {
		return nil, fmt.Errorf("the query is not understood: %w: %w", err, syscall.EINVAL)
	}
	if c.rights < access.Everything && !query.OnlyReads() {
		return nil, fmt.Errorf("this user may use the devices, but only user %d may break or reload the stack: %w", os.Geteuid(), syscall.EPERM)
	}
	answer := abi.Answer{Root: c.via.view, Key: s.Access.Key(c.rights), Counters: map[string]map[string]uint64{}}
	answer.Names, err = s.route(ctx, &query)
	if err != nil {
		return nil, err
	}
	if query.Reload {
		return json.Marshal(answer) // It may have outlasted ctx, and has succeeded all the same.
	}
	answer.Devices, err = node.Ask(ctx, s.Root, func(r node.Reply[[]abi.Device]) node.Message { return &msg.ListDevices{Reply: r} })
	if err == nil && query.Tables {
		answer.Tables, err = s.tables(ctx, answer.Devices)
	}
	answer.Devices = c.via.scope.Filter(answer.Devices)
	if err == nil && query.Confine != "" {
		answer.Socket, err = s.confine(ctx, msg.Scope(query.Confine))
	}
	if err == nil && query.KeepCounting {
		err = showCounters(ctx, s.Root, true)
	}
	if err == nil && query.Report {
		answer.Report, err = Report(ctx, s.Root)
		s.Sanitizer.AddTo(answer.Report)
	}
	if err == nil && query.Inspect {
		err = inspect(ctx, s.Root, &answer)
		slices.SortFunc(answer.Actors, func(a, b abi.Actor) int { return comparePaths(a.Path, b.Path) })
	}
	if err == nil && query.Holdings {
		err = listHoldings(ctx, s.Root, &answer.Holdings)
	}
	if err == nil && query.Survey {
		err = s.survey(ctx, query.Under, &answer)
	}
	if err == nil && query.Events {
		answer.Events, err = node.Ask(ctx, s.Root, func(r node.Reply[[]abi.Event]) node.Message {
			return &msg.ReadTimeline{After: query.After, Reply: r}
		})
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func showCounters(ctx context.Context, root node.Ref, fromNowOn bool) error {
	done, err := node.Ask(ctx, root, func(r node.Reply[msg.Done]) node.Message { return &msg.ShowCounters{FromNowOn: fromNowOn, Reply: r} })
	return cmp.Or(err, done.Err)
}

func (s *Server) tables(ctx context.Context, devices []abi.Device) (all []abi.Table, err error) {
	for _, d := range devices {
		tables, err := node.Ask(ctx, s.Root, func(r node.Reply[[]abi.Table]) node.Message { return &msg.ReadTables{Device: d.Name, Reply: r} })
		if err != nil {
			return nil, err
		}
		all = append(all, tables...)
	}
	return all, nil
}

// inspect adds to answer what an actor and those under it report, in order.
func inspect(ctx context.Context, actor node.Ref, answer *abi.Answer) error {
	report, err := node.Ask(ctx, actor, func(r node.Reply[msg.Report]) node.Message { return &msg.Inspect{Reply: r} })
	if err != nil {
		return err
	}
	answer.Actors = append(answer.Actors, report.Actors...)
	for path, counters := range report.Counters {
		if answer.Counters == nil {
			answer.Counters = map[string]map[string]uint64{}
		}
		if answer.Counters[path] == nil {
			answer.Counters[path] = map[string]uint64{}
		}
		maps.Copy(answer.Counters[path], counters)
	}
	for _, next := range report.Next {
		// One that has stopped meanwhile is simply not listed.
		if err := inspect(ctx, next, answer); err != nil && !errors.Is(err, node.ErrStopped) {
			return err
		}
	}
	return nil
}

// listHoldings adds to all what an actor and those that it names hold.
func listHoldings(ctx context.Context, actor node.Ref, all *abi.Holdings) error {
	own, err := node.Ask(ctx, actor, func(r node.Reply[msg.Holdings]) node.Message { return &msg.ListHoldings{Reply: r} })
	all.Channels, all.CQs = append(all.Channels, own.Channels...), append(all.CQs, own.CQs...)
	for _, next := range own.Next {
		if err := listHoldings(ctx, next, all); err != nil && !errors.Is(err, node.ErrStopped) {
			return err
		}
	}
	return err
}

// comparePaths orders paths so that client/2 comes before client/10.
func comparePaths(a, b string) int {
	for a != "" && b != "" {
		var x, y string
		x, a, _ = strings.Cut(a, "/")
		y, b, _ = strings.Cut(b, "/")
		if x == y {
			continue
		}
		if len(x) != len(y) && strings.TrimRight(x, "0123456789") == strings.TrimRight(y, "0123456789") {
			return cmp.Compare(len(x), len(y))
		}
		return cmp.Compare(x, y)
	}
	return cmp.Compare(a, b)
}
