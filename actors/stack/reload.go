package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/server"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Reload changes the stack to match config or, if that is nil, what
// [Options.Reread] returns. It returns a line in words for each change.
// Connections live on unless their own port is changed or their device replaced.
//
// Whatever can be checked is checked first, so a mistake changes nothing. If a
// step fails all the same, those before it are undone. ctx bounds only the checks.
func (s *Stack) Reload(ctx context.Context, config *conf.Config) (changes []string, err error) {
	var old *layout
	select {
	case old = <-s.inForce:
	case <-s.closing.Done():
		return nil, errors.New("the stack has stopped")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r := &reload{Stack: s, old: old}
	if err = r.prepare(ctx, config); err == nil {
		err = r.apply()
	}
	if err != nil {
		err = errors.Join(err, r.undo())
		s.log.Error("the reload has failed", zap.Error(err))
		if r.next != nil {
			r.next.binaries.close()
		}
		s.inForce <- old
		return nil, err
	}
	s.log.Info("reloaded", zap.Strings("changes", r.words))
	old.binaries.close()
	s.inForce <- r.next
	return r.words, nil
}

// reload is one that is under way.
type reload struct {
	*Stack
	old, next *layout
	*difference
	// undoing takes back the steps so far, the last one first.
	undoing []func() error
	// cut is set once connections may have been ended.
	cut bool
}

// prepare finds what is to be done, and what is wrong with it.
func (r *reload) prepare(ctx context.Context, config *conf.Config) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.closing, cancel)()
	switch {
	case config == nil && r.options.Reread == nil:
		return errors.New("the stack was not started from a file that it can read again")
	case config == nil:
		config, err = r.options.Reread()
	}
	if err == nil {
		config, err = config.Resolved()
	}
	if err == nil {
		r.next, err = layoutOf(config, cmp.Or(r.old.node, r.options.Node))
	}
	if err != nil {
		return err
	}
	failed, err := r.failedDrivers(ctx)
	if err != nil {
		return err
	}
	r.difference = differenceOf(r.old, r.next, failed)
	_, err = r.setRules(ctx, r.next, true)
	return errors.Join(checkFixed(r.old, r.next), err, r.next.tryDrivers(ctx, r.unproven, r.dir.Path, r.log))
}

func (s *Stack) failedDrivers(ctx context.Context) (map[string]bool, error) {
	survey, err := server.Survey(ctx, s.root)
	failed := map[string]bool{}
	for _, a := range survey.Actors {
		if a.Kind == abi.KindDriver && a.State == "FAILED" {
			failed[strings.TrimPrefix(a.Path, "driver/")] = true
		}
	}
	return failed, err
}

func (r *reload) apply() error {
	for _, step := range []func() error{r.changeNodes, r.changeDrivers, r.changeDevices, r.changeRules, r.changeLevel} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// undo returns what the user is to be told of the state that the stack is in.
func (r *reload) undo() error {
	var errs []error
	for _, undo := range slices.Backward(r.undoing) {
		errs = append(errs, undo())
	}
	switch err := errors.Join(errs...); {
	case err != nil:
		return fmt.Errorf("the old configuration could not all be put back: %w", err)
	case r.cut:
		return errors.New("the old configuration is back, but what was to change has lost its connections")
	}
	return errors.New("nothing has changed")
}

func (r *reload) onUndo(undo func() error) { r.undoing = append(r.undoing, undo) }

func (r *reload) changeNodes() error {
	if r.old.nodes.Equal(r.next.nodes) {
		return nil
	}
	r.say("changed the nodes or their certificates")
	r.onUndo(func() error { return r.old.join(r.mesh) })
	return r.next.join(r.mesh)
}

func (r *reload) changeDrivers() error {
	send := func(change msg.ChangeDriver) error {
		err := r.tell(func(reply node.Reply[msg.Done]) node.Message { change.Reply = reply; return &change })
		if err != nil {
			return fmt.Errorf("%s: driver %q: its successor could not take over: %w", r.next.config.Source, change.Program.Name, err)
		}
		return nil
	}
	for _, c := range r.drivers {
		r.cut = r.cut || len(c.forward.Specs) > 0
		if err := send(c.forward); err != nil {
			return err
		}
		r.onUndo(func() error { return send(c.back) })
	}
	return nil
}

func (r *reload) changeDevices() error {
	r.onUndo(func() error { return r.remove(r.early) })
	if err := r.add(r.next, r.early); err != nil {
		return err
	}
	r.cut = r.cut || len(r.removed) > 0
	r.onUndo(func() error { return r.add(r.old, r.removed) })
	if err := r.remove(r.removed); err != nil {
		return err
	}
	r.onUndo(func() error { return r.remove(r.late) })
	return r.add(r.next, r.late)
}

func (r *reload) add(l *layout, devices []msg.AddDevice) error {
	var errs []error
	for i, cause := range r.bringUp(r.closing, devices) {
		errs = append(errs, l.deviceError(devices[i].Spec.Name, cause))
	}
	return errors.Join(errs...)
}

func (r *reload) remove(devices []msg.AddDevice) error {
	if len(devices) == 0 {
		return nil
	}
	var asked []node.Question[msg.Done]
	for _, d := range devices {
		asked = append(asked, node.Pose(r.root, func(reply node.Reply[msg.Done]) node.Message {
			return &msg.RemoveDevice{Name: d.Spec.Name, Reply: reply}
		}))
	}
	for _, question := range asked {
		if _, err := question.Wait(r.closing); err != nil {
			return err
		}
	}
	return r.tell(func(reply node.Reply[msg.Done]) node.Message { return &msg.StopIdleDrivers{Reply: reply} })
}

func (r *reload) changeRules() error {
	r.onUndo(func() error {
		_, err := r.setRules(r.closing, r.old, false)
		return err
	})
	result, err := r.setRules(r.closing, r.next, false)
	for _, name := range result.Removed {
		r.say("removed rule %s", name)
	}
	for _, name := range result.Added {
		r.say("added rule %s", name)
	}
	return err
}

func (s *Stack) setRules(ctx context.Context, l *layout, dryRun bool) (msg.FileRules, error) {
	result, err := server.SetFileRules(ctx, s.root, l.rules, dryRun)
	if result.Err != nil {
		err = faultError(l.config, l.places[result.Index], result.Err)
	}
	return result, err
}

func (r *reload) changeLevel() error {
	level := r.next.config.Log.Level
	if r.options.Logger != nil || level == r.old.config.Log.Level {
		return nil
	}
	r.say("changed the log level to %s", level)
	r.level.SetLevel(levelOf(level))
	return r.tell(func(reply node.Reply[msg.Done]) node.Message { return &msg.LogLevelChanged{Reply: reply} })
}

// tell has the root take a step. Only the stack's end cuts the wait short.
func (r *reload) tell(request func(node.Reply[msg.Done]) node.Message) error {
	done, err := node.Ask(r.closing, r.root, request)
	return cmp.Or(err, done.Err)
}
