package stack_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// channel is an RDMA-CM event channel.
type channel struct {
	wire
	handle abi.Handle
	ready  *os.File
}

func openCM(t *testing.T, s *stack.Stack) *channel {
	w := dial(t, s)
	must.Get(w.frame(abi.RequestHeader{Op: abi.OpOpenCM}, nil))
	return w.openChannel()
}

func (w wire) openChannel() *channel {
	made := must.Get(w.frame(abi.RequestHeader{Op: abi.OpOpenChannel}, nil))
	return &channel{w, made.File, made.files[0]}
}

func (ch *channel) do(c abi.Command, value ...byte) (reply, error) {
	return ch.frame(abi.RequestHeader{Op: abi.OpWrite, File: ch.handle}, append(abi.EncodeCM(c), value...))
}

func (ch *channel) newID(space cm.PortSpace) abi.Handle {
	return decode[abi.HandleResponse](ch.do(&abi.CreateID{UserHandle: 1, Space: space})).Handle
}

func (ch *channel) destroy(id abi.Handle) (eventsRead uint32) {
	return decode[abi.EventsResponse](ch.do(&abi.DestroyID{ID: id})).Events
}

func sockaddr(text string) abi.Sockaddr { return abi.SockaddrOf(netip.MustParseAddrPort(text)) }

func (ch *channel) bind(id abi.Handle, addr string) error {
	return must.ErrorOf(ch.do(&abi.Bind{ID: id, Addr: sockaddr(addr)}))
}

func (ch *channel) set(id abi.Handle, name abi.OptionName, value ...byte) error {
	return must.ErrorOf(ch.do(&abi.SetOption{ID: id, Name: name, Length: uint32(len(value))}, value...))
}

var on = []byte{1, 0, 0, 0}

func (ch *channel) expect(want abi.CMEventType) abi.CMEvent {
	ch.t.Helper()
	awaitReadable(ch.t, ch.ready)
	e := decode[abi.CMEvent](ch.do(&abi.GetEvent{}))
	if e.Type != want {
		ch.t.Fatalf("got %v with status %d, want %v", e.Type, e.Status, want)
	}
	return e
}

func (ch *channel) expectNothing() {
	ch.t.Helper()
	if wantError(ch.t, "GetEvent", must.ErrorOf(ch.do(&abi.GetEvent{})), syscall.EAGAIN); readable(ch.ready, 0) {
		ch.t.Error("an empty channel is readable")
	}
}

func (ch *channel) listen(space cm.PortSpace, addr string, backlog uint32) abi.Handle {
	id := ch.newID(space)
	must.Do(ch.bind(id, addr))
	must.Get(ch.do(&abi.Listen{ID: id, Backlog: backlog}))
	return id
}

func (ch *channel) route(id abi.Handle, addr string) abi.Handle {
	must.Get(ch.do(&abi.ResolveAddr{ID: id, Dest: sockaddr(addr)}))
	ch.expect(abi.AddrResolved)
	must.Get(ch.do(&abi.ResolveRoute{ID: id}))
	ch.expect(abi.RouteResolved)
	return id
}

// param makes up a queue pair for an id.
func param(id abi.Handle, private []byte) abi.ConnParam {
	return abi.ConnParam{QPN: 1000 + ib.QPN(id), Private: abi.PrivateDataOf(private), Valid: true}
}

func (ch *channel) connect(space cm.PortSpace, addr string) abi.Handle {
	id := ch.route(ch.newID(space), addr)
	must.Get(ch.do(&abi.Connect{ID: id, Param: param(id, nil)}))
	return id
}

// awaitCounter waits for a port to have counted so many messages.
func awaitCounter(t *testing.T, s *stack.Stack, port, name string, want uint64) {
	t.Helper()
	for start := time.Now(); time.Since(start) < patience; {
		w := dial(t, s)
		must.Get(w.frame(abi.RequestHeader{Op: abi.OpControl}, must.Get(json.Marshal(abi.Query{Inspect: true}))))
		var encoded bytes.Buffer
		must.Get(io.Copy(struct{ io.Writer }{&encoded}, w))
		var answer abi.Answer
		if must.Do(json.Unmarshal(encoded.Bytes(), &answer)); answer.Counters[port][name] >= want {
			return
		}
		w.Close()
	}
	t.Fatalf("%s never counted %d of %s", port, want, name)
}

const (
	tcp, udp = cm.PortSpaceTCP, cm.PortSpaceUDP
	service  = "127.0.0.2:7471"
)

func TestCommandsNeedTheRightStateAndHandle(t *testing.T) {
	ch := openCM(t, start(t, nil))
	idle, listening, elsewhere := ch.newID(tcp), ch.listen(tcp, service, 0), ch.openChannel().newID(tcp)
	routed := ch.route(ch.newID(tcp), service)
	for want, commands := range map[syscall.Errno][]abi.Command{
		syscall.ENOENT: {&abi.DestroyID{ID: 99}, &abi.QueryRoute{}},
		syscall.EINVAL: {
			&abi.CreateID{Space: 1}, &abi.DestroyID{ID: elsewhere}, &abi.Bind{ID: idle}, &abi.ResolveAddr{ID: idle}, &abi.ResolveRoute{ID: idle},
			&abi.Connect{ID: idle, Param: param(idle, nil)}, &abi.Accept{ID: idle}, &abi.Reject{ID: idle}, &abi.Disconnect{ID: idle},
			&abi.InitQPAttr{ID: idle}, &abi.Notify{ID: idle, Event: ib.EventCommEstablished}, &abi.MigrateID{ID: idle},
			&abi.ResolveAddr{ID: idle, Source: sockaddr("[::]:0"), Dest: sockaddr(service)},
			&abi.Bind{ID: listening, Addr: sockaddr(service)}, &abi.ResolveAddr{ID: listening, Dest: sockaddr(service)},
			&abi.Listen{ID: routed}, &abi.Connect{ID: routed}, &abi.Connect{ID: routed, Param: param(routed, make([]byte, 57))},
		},
	} {
		for _, command := range commands {
			wantError(t, abi.Name(command), must.ErrorOf(ch.do(command)), want)
		}
	}
	wantError(t, "no such channel", must.ErrorOf((&channel{wire: ch.wire, handle: 99}).do(&abi.GetEvent{})), syscall.EBADF)
	ch.expectNothing()

	private := bytes.Repeat([]byte{7}, 56)
	must.Get(ch.do(&abi.Connect{ID: routed, Param: param(routed, private)}))
	request := ch.expect(abi.ConnectRequest)
	if got := abi.ParamOf[abi.ConnParam](&request).Private.Bytes(); !bytes.Equal(got, private) {
		t.Errorf("private data %x", got)
	}
	wantError(t, "a reason of the CM's own", must.ErrorOf(ch.do(&abi.Reject{ID: request.ID, Reason: 8})), syscall.EINVAL)
}

func TestAConnectionsEventsComeOnceAndAreCounted(t *testing.T) {
	s := start(t, nil)
	active, passive := openCM(t, s), openCM(t, s)
	listener, client := passive.listen(tcp, service, 0), active.connect(tcp, service)
	server := passive.expect(abi.ConnectRequest).ID
	must.Get(passive.do(&abi.Accept{ID: server, UserHandle: 5, Param: param(server, nil)}))
	active.expect(abi.ConnectResponse)
	must.Get(active.do(&abi.Accept{ID: client}))
	if e := passive.expect(abi.Established); e.UserHandle != 5 || e.ID != server {
		t.Errorf("established id %d with userHandle %d", e.ID, e.UserHandle)
	}
	disconnect := func() {
		must.Get(active.do(&abi.Disconnect{ID: client}))
		must.Get(passive.do(&abi.Disconnect{ID: server}))
	}
	disconnect()
	active.expect(abi.Disconnected)
	passive.expect(abi.Disconnected)
	// These calls pass through the cm_ids, behind any other event of theirs.
	disconnect()
	active.expectNothing()
	passive.expectNothing()
	if got := [3]uint32{active.destroy(client), passive.destroy(server), passive.destroy(listener)}; got != [3]uint32{4, 2, 1} {
		t.Errorf("the client, the server and the listener counted %v", got)
	}

	unread := active.newID(tcp)
	must.Get(active.do(&abi.ResolveAddr{ID: unread, Dest: sockaddr(service)}))
	if !readable(active.ready, 0) || active.destroy(unread) != 0 {
		t.Error("an unread event was not signalled, or was counted")
	}
	active.expectNothing()
}

func TestReuseAddrSharesAPortUntilOneListens(t *testing.T) {
	ch := openCM(t, start(t, nil))
	first, second := ch.newID(tcp), ch.newID(tcp)
	for _, id := range []abi.Handle{first, second} {
		must.Do(ch.set(id, abi.OptionReuseAddr, on...))
		must.Do(ch.bind(id, service))
	}
	wantError(t, "without the option", ch.bind(ch.newID(tcp), service), syscall.EADDRINUSE)
	must.Do(ch.bind(ch.newID(udp), service))
	wantError(t, "listening while shared", must.ErrorOf(ch.do(&abi.Listen{ID: first})), syscall.EADDRINUSE)
	ch.destroy(second)
	must.Get(ch.do(&abi.Listen{ID: first}))

	late := ch.newID(tcp)
	must.Do(ch.set(late, abi.OptionReuseAddr, on...))
	wantError(t, "sharing with a listener", ch.bind(late, service), syscall.EADDRINUSE)
	other := ch.openChannel()
	must.Get(ch.frame(abi.RequestHeader{Op: abi.OpCloseChannel, File: ch.handle}, nil))
	other.listen(tcp, service, 0)
}

func TestAFullBacklogDropsRequestsSilently(t *testing.T) {
	s := start(t, nil)
	active, passive := openCM(t, s), openCM(t, s)
	passive.listen(tcp, service, 2)
	for range 3 {
		active.connect(tcp, service)
	}
	awaitCounter(t, s, "vb1/port/1", "cm_rx_msgs/req", 3)
	passive.expect(abi.ConnectRequest)
	passive.expect(abi.ConnectRequest)
	passive.expectNothing()
	active.expectNothing()
}

func TestMigratingTakesQueuedEventsAlong(t *testing.T) {
	s := start(t, nil)
	active, from := openCM(t, s), openCM(t, s)
	to := from.openChannel()
	listener, mover, stayer := from.listen(tcp, service, 0), from.newID(tcp), from.newID(tcp)
	for _, id := range []abi.Handle{mover, stayer} {
		must.Get(from.do(&abi.ResolveAddr{ID: id, Dest: sockaddr(service)}))
		must.Get(from.do(&abi.ResolveRoute{ID: id}))
	}
	from.expect(abi.AddrResolved)
	active.connect(tcp, service)
	awaitCounter(t, s, "vb1/port/1", "cm_rx_msgs/req", 1)

	for i, id := range []abi.Handle{listener, mover} {
		migrate := abi.RequestHeader{Op: abi.OpWrite, File: to.handle, Arg: uint64(from.handle)}
		if read := decode[abi.EventsResponse](to.frame(migrate, abi.EncodeCM(&abi.MigrateID{ID: id}))).Events; int(read) != i {
			t.Errorf("id %d has had %d events read", id, read)
		}
	}
	must.Get(to.do(&abi.Reject{ID: to.expect(abi.ConnectRequest).ID}))
	active.expect(abi.Rejected)
	if to.expect(abi.RouteResolved).ID != mover || from.expect(abi.AddrResolved).ID != stayer || from.expect(abi.RouteResolved).ID != stayer {
		t.Error("an event is on the wrong channel")
	}
	from.expectNothing()
	to.expectNothing()
}

func TestOptionsReachTheQueuePair(t *testing.T) {
	ch := openCM(t, start(t, nil))
	ch.listen(tcp, service, 0)
	id := ch.newID(tcp)
	wantError(t, "unknown option", ch.set(id, 9, 1), syscall.ENOSYS)
	wantError(t, "wrong size", ch.set(id, abi.OptionTOS, on...), syscall.EINVAL)
	wantError(t, "a datagram id's timeout", ch.set(ch.newID(udp), abi.OptionAckTimeout, 9), syscall.EINVAL)
	must.Do(ch.set(id, abi.OptionTOS, 0x28))
	must.Do(ch.set(id, abi.OptionAckTimeout, 9))
	must.Get(ch.do(&abi.Connect{ID: ch.route(id, service), Param: param(id, nil)}))
	server := ch.expect(abi.ConnectRequest).ID
	must.Get(ch.do(&abi.Accept{ID: server, UserHandle: 2, Param: param(server, nil)}))
	ch.expect(abi.ConnectResponse)

	attr := func(id abi.Handle, state ib.QPState) ib.QPAttr {
		response := decode[abi.QPAttrResponse](ch.do(&abi.InitQPAttr{ID: id, State: uint32(state)}))
		return response.Attr()
	}
	sending, receiving := attr(id, ib.QPReadyToSend), attr(server, ib.QPReadyToReceive)
	if sending.Timeout != 9 || receiving.Address.TrafficClass != 0x28 || sending.SendPSN != receiving.RecvPSN || receiving.DestQPN != param(id, nil).QPN {
		t.Errorf("the client sends with %+v and the server receives with %+v", sending, receiving)
	}
}

func TestDatagramServicesAreLookedUp(t *testing.T) {
	s := start(t, nil)
	active, passive := openCM(t, s), openCM(t, s)
	passive.listen(udp, service, 0)
	active.connect(udp, service)
	server := passive.expect(abi.ConnectRequest).ID
	must.Get(passive.do(&abi.Accept{ID: server, UserHandle: 2, Param: param(server, []byte("here"))}))
	e := active.expect(abi.Established)
	if p := abi.ParamOf[abi.DatagramParam](&e); p.QPN != param(server, nil).QPN || p.QKey != cm.DefaultUDPQKey ||
		p.Address.DGID.Addr().String() != "127.0.0.2" || !bytes.HasPrefix(p.Private.Bytes(), []byte("here")) {
		t.Errorf("resolved to %+v", p)
	}

	active.connect(udp, service)
	must.Get(passive.do(&abi.Reject{ID: passive.expect(abi.ConnectRequest).ID}))
	refused := active.expect(abi.Unreachable).Status
	active.connect(udp, "127.0.0.2:1")
	if unheard := active.expect(abi.Unreachable).Status; refused != 2 || unheard != 1 {
		t.Errorf("statuses %d and %d, want 2 and 1", refused, unheard)
	}
}

func TestAnIPv6WildcardCoversIPv4UnlessV6Only(t *testing.T) {
	config := conf.Default()
	for i, addr := range []string{"fd00::1", "fd00::2"} {
		config.Devices[i].Ports = append(config.Devices[i].Ports, conf.Port{Address: netip.MustParseAddr(addr)})
	}
	s := start(t, config)
	active, passive := openCM(t, s), openCM(t, s)
	passive.listen(tcp, "[::]:1", 0)
	for _, addr := range []string{"[fd00::2]:1", "127.0.0.2:1"} {
		active.connect(tcp, addr)
		if route := decode[abi.RouteResponse](passive.do(&abi.QueryRoute{ID: passive.expect(abi.ConnectRequest).ID})); route.Source != sockaddr(addr) {
			t.Errorf("a request for %s arrived at %v", addr, must.Get(route.Source.Value()))
		}
	}

	// Linux takes the option after the bind too.
	only := passive.newID(tcp)
	must.Do(passive.bind(only, "[::]:2"))
	must.Do(passive.set(only, abi.OptionV6Only, on...))
	must.Get(passive.do(&abi.Listen{ID: only}))
	active.connect(tcp, "127.0.0.2:2")
	active.expect(abi.Rejected)
	active.connect(tcp, "[fd00::2]:2")
	passive.expect(abi.ConnectRequest)
}
