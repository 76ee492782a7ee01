package abi

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/must"
)

func errnoOf(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno
}

// scramble gives every field of a structure an arbitrary value.
func scramble[T any](t testing.TB, pointer T) T {
	t.Helper()
	noise := make([]byte, binary.Size(pointer))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It cannot fail.
	if _, err := Split(noise, pointer); err != nil {
		t.Fatal(err)
	}
	return pointer
}

// codec is one of the two devices.
type codec struct {
	commands table
	encode   func(Command) []byte
	decode   func([]byte) (Call, error)
}

var (
	verbCodec = codec{verbs, EncodeVerb, DecodeVerb}
	cmCodec   = codec{cmCommands, EncodeCM, DecodeCM}
)

func (c codec) samples(t testing.TB) (out []Command) {
	for code := range c.commands {
		command, _ := c.commands.new(code)
		out = append(out, scramble(t, command))
	}
	return out
}

func (c codec) roundTrip(t *testing.T, command Command) {
	call, err := c.decode(c.encode(command))
	must.Equal(t, Name(command)+" error", err, nil)
	must.Equal(t, Name(command), call.Command, command)
}

func TestCommandsRoundTrip(t *testing.T) {
	for _, c := range []codec{verbCodec, cmCodec} {
		for _, command := range c.samples(t) {
			c.roundTrip(t, command)
		}
	}
}

func TestTruncatedWritesAreInvalid(t *testing.T) {
	for _, c := range []codec{verbCodec, cmCodec} {
		for _, command := range c.samples(t) {
			write := c.encode(command)
			for size := range write {
				_, err := c.decode(write[:size])
				must.Equal(t, Name(command), errnoOf(err), syscall.EINVAL)
			}
		}
	}
}

// words returns a write of either device: the header and 8-byte words.
func words(code uint32, in, out uint16, body ...uint64) []byte {
	return Append(Append(nil, verbHeader{Code: code, In: in, Out: out}), body)
}

func extendedQuery(in, out uint16, ex extendedHeader, body ...uint64) []byte {
	return Append(Append(words(extended|1, in, out), ex), body)
}

func TestMalformedVerbs(t *testing.T) {
	for name, c := range map[string]struct {
		write []byte
		want  syscall.Errno
	}{
		"unknown flag":           {words(0x100|3, 4, 1, 1), syscall.EINVAL},
		"unknown command":        {words(0xFF, 4, 1, 1), syscall.EOPNOTSUPP},
		"unknown extended form":  {words(extended|3, 4, 1, 1), syscall.EOPNOTSUPP},
		"claims too little":      {words(3, 3, 1, 1), syscall.EINVAL},
		"short body":             {words(2, 4, 10, 1), syscall.ENOSPC},
		"little room":            {words(0, 4, 1, 1), syscall.ENOSPC},
		"null response":          {words(3, 4, 1, 0), syscall.EFAULT},
		"extended claims little": {extendedQuery(1, 23, extendedHeader{Pointer: 1}, 0, 0), syscall.EINVAL},
		"extended reserved word": {extendedQuery(1, 23, extendedHeader{Pointer: 1, Reserved: 1}, 0), syscall.EINVAL},
		"extended short body":    {extendedQuery(0, 23, extendedHeader{Pointer: 1, ProviderIn: 1}, 0), syscall.ENOSPC},
		"extended little room":   {extendedQuery(1, 22, extendedHeader{Pointer: 1, ProviderOut: 1}, 0), syscall.ENOSPC},
		"extended null response": {extendedQuery(1, 23, extendedHeader{}, 0), syscall.EFAULT},
	} {
		_, err := DecodeVerb(c.write)
		must.Equal(t, name, errnoOf(err), c.want)
	}
}

func TestMalformedCMCommands(t *testing.T) {
	for name, c := range map[string]struct {
		write []byte
		want  syscall.Errno
	}{
		"beyond the last command": {words(25, 0, 0), syscall.EINVAL},
		"AF_IB bind":              {words(20, 0, 0), syscall.EOPNOTSUPP},
		"short body":              {words(1, 8, 4, 1, 0), syscall.EINVAL},
		"little room":             {words(12, 8, 323, 1), syscall.ENOSPC},
		"null response":           {words(0, 24, 4, 1, 0, 0), syscall.EFAULT},
	} {
		_, err := DecodeCM(c.write)
		must.Equal(t, name, errnoOf(err), c.want)
	}
}

func TestResponsePointersAreFound(t *testing.T) {
	call, err := DecodeCM(words(0, 24, 4, 0xC00C1E, 0xADD2, 0))
	must.Equal(t, "error", err, nil)
	must.Equal(t, "CREATE_ID", call, Call{Command: &CreateID{UserHandle: 0xC00C1E}, Pointer: 0xADD2, Room: 4, Extra: []byte{}})
	call, err = DecodeVerb(extendedQuery(1, 38, extendedHeader{Pointer: 0xADD2}, 0))
	must.Equal(t, "error", err, nil)
	must.Equal(t, "QUERY_DEVICE_EX", call, Call{Command: &QueryDeviceEx{}, Pointer: 0xADD2, Room: 304})
}

func TestOlderLibraryLeavesOutECE(t *testing.T) {
	want := scramble(t, &Connect{})
	write := EncodeCM(want)
	native.PutUint16(write[4:], uint16(len(write)-8-eceLen))
	call, err := DecodeCM(write[:len(write)-eceLen])
	must.Equal(t, "error", err, nil)
	want.ECE = ECE{}
	must.Equal(t, "command", call.Command, Command(want))
}

func TestOptionValueFollowsItsCommand(t *testing.T) {
	call, err := DecodeCM(append(EncodeCM(&SetOption{Name: OptionTOS, Length: 1}), 0x28))
	must.Equal(t, "error", err, nil)
	must.Equal(t, "value", call.Extra, []byte{0x28})
}

func (c codec) fuzz(f *testing.F) {
	for _, command := range c.samples(f) {
		f.Add(c.encode(command))
	}
	f.Fuzz(func(t *testing.T, write []byte) {
		before := slices.Clone(write)
		call, err := c.decode(write)
		must.Equal(t, "the write afterwards", write, before)
		if err != nil {
			if !slices.Contains([]syscall.Errno{syscall.EINVAL, syscall.EOPNOTSUPP, syscall.ENOSPC, syscall.EFAULT}, errnoOf(err)) {
				t.Fatalf("%v has no errno that Linux gives", err)
			}
			return
		}
		if need := call.Command.form().responseLen; call.Room < need || need > 0 && call.Pointer == 0 {
			t.Fatalf("%+v has nowhere to put its response", call)
		}
		c.roundTrip(t, call.Command)
	})
}

func FuzzDecodeVerb(f *testing.F) { verbCodec.fuzz(f) }

func FuzzDecodeCM(f *testing.F) { cmCodec.fuzz(f) }

// Users have these words in their rules, so the list may only grow.
func TestTheWordsOfRules(t *testing.T) {
	released := strings.Fields(`accept advise_mr alloc_mw alloc_pd attach_multicast bind connect create_ah create_channel create_cq create_id
		create_qp create_srq create_typed_srq dealloc_mw dealloc_pd dereg_mr destroy_ah destroy_cq destroy_id destroy_qp destroy_srq
		detach_multicast disconnect get_context get_event init_qp_attr join_multicast leave_multicast listen migrate_id modify_qp
		modify_srq notify post_recv post_send post_srq_recv query_device query_port query_qp query_route query_srq reg_mr reject
		req_notify_cq resize_cq resolve_addr resolve_route set_option write_event`)
	if got := Words(); !slices.Equal(got, released) {
		t.Errorf("got %q, want %q", got, released)
	}
}
