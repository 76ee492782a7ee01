package host_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

func init() { plugins.Register("echo", func() plugins.Driver { return new(echo) }) }

// echo is a driver that shows what it was given, mostly as the text of an error.
type echo struct{ env plugins.Env }

// Devices whose removal makes the driver do something.
const (
	failsWithErrno plugins.DeviceID = iota + 1
	failsPlainly
	failsInBinary
	hasAMistake
	hasAMistakeWithoutAKey
	logs
)

func (*echo) Describe(plugins.DeviceSpec) (ib.DeviceAttr, error) { return full[ib.DeviceAttr](), nil }
func (e *echo) Start(env plugins.Env) error                      { e.env = env; return nil }
func (*echo) AddDevice(spec plugins.DeviceSpec) error            { return errors.New(show(spec)) }
func (*echo) Counters() []plugins.PortCounters                   { return full[[]plugins.PortCounters]() }

func (e *echo) SendMAD(d plugins.Datagram) {
	e.env.Stack.ReceiveMAD(d)
	e.env.Stack.Raise(full[plugins.Event]())
}

func (e *echo) Close() error {
	_, err := e.env.State.WriteAt([]byte{1}, 0)
	return err
}

func (e *echo) RemoveDevice(id plugins.DeviceID) error {
	switch id {
	case failsWithErrno:
		return fmt.Errorf("in use: %w", syscall.EBUSY)
	case failsPlainly:
		return errors.New("plain")
	case failsInBinary:
		return errors.New("a\xffb")
	case hasAMistake:
		return fmt.Errorf("wrapped: %w", &plugins.SpecError{Key: "key", Problem: "problem", Remedy: "remedy"})
	case hasAMistakeWithoutAKey:
		return &plugins.SpecError{Problem: "problem", Remedy: "remedy"}
	}
	e.env.Log.Debug("unwanted")
	e.env.Log.Info("wanted", zap.Int("answer", 42))
	fmt.Println("printed")
	return nil
}

func (*echo) Execute(c plugins.Command) (plugins.Result, error) {
	// No filled command has context zero.
	if query, is := c.(plugins.QueryQP); is && query.Context == 0 {
		return full[plugins.Result](), nil
	}
	return plugins.Result{}, errors.New(show(c))
}

// full returns a value in which every field is set, each to something else.
func full[T any]() (value T) {
	fillValue(reflect.ValueOf(&value).Elem(), new(uint64))
	return value
}

func fillValue(v reflect.Value, count *uint64) {
	*count++
	switch v.Interface().(type) {
	case netip.Addr:
		v.Set(reflect.ValueOf(netip.AddrFrom4([4]byte{192, 0, 2, byte(*count)})))
		return
	case *os.File:
		v.Set(reflect.ValueOf(must.Get(fdpass.NewMemory("test", int64(*count)))))
		return
	case map[string]uint64:
		v.Set(reflect.ValueOf(map[string]uint64{"name": *count}))
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(fmt.Sprint("text ", *count))
	case reflect.Int:
		v.SetInt(int64(*count))
	case reflect.Struct:
		for i := range v.NumField() {
			fillValue(v.Field(i), count)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fillValue(v.Index(i), count)
		}
	default:
		// The top bit shows a conversion that narrows.
		v.SetUint(*count | 1<<(v.Type().Bits()-1))
	}
}

// show prints a struct the same in any process. A file is known by its size.
func show[T any](value T) string {
	v := reflect.ValueOf(value)
	parts := []string{v.Type().Name()}
	for i := range v.NumField() {
		if f, isFile := v.Field(i).Interface().(*os.File); isFile && f != nil {
			parts = append(parts, fmt.Sprint("file of ", must.Get(f.Stat()).Size()))
		} else {
			parts = append(parts, fmt.Sprintf("%+v", v.Field(i)))
		}
	}
	return strings.Join(parts, "; ")
}
