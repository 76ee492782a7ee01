package abi

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/must"
)

func FuzzSplitRequest(f *testing.F) {
	f.Add(append(Append(nil, RequestHeader{Version: Version, Op: OpWrite, File: 3, Arg: 1 << 40}), "body"...))
	f.Add(Append(nil, RequestHeader{Version: Version + 1}))
	f.Add(make([]byte, HeaderLen-1))
	f.Fuzz(func(t *testing.T, frame []byte) {
		header, body, err := SplitRequest(frame)
		switch {
		case len(frame) < HeaderLen:
			must.Equal(t, "errno", errnoOf(err), syscall.EINVAL)
		case native.Uint16(frame) != Version:
			must.Equal(t, "errno", errnoOf(err), syscall.EPROTO)
		default:
			must.Equal(t, "error", err, nil)
			must.Equal(t, "header", header, RequestHeader{Version, Op(native.Uint16(frame[2:])), Handle(native.Uint32(frame[4:])), native.Uint64(frame[8:])})
			must.Equal(t, "body", body, frame[HeaderLen:])
		}
	})
}

func TestReplyIsCutToTheCallersRoom(t *testing.T) {
	event := scramble(t, &CMEvent{})
	for room, size := range map[int]int{324: 324, 336: 336, 4000: 336} {
		call := Call{Pointer: 0xADD2, Room: room}
		header, body, err := SplitReply(call.AppendReply(nil, 5, event))
		must.Equal(t, "error", err, nil)
		must.Equal(t, "header", header, ReplyHeader{File: 5, Pointer: 0xADD2})
		must.Equal(t, "body", body, Append(nil, event)[:size])
		must.Equal(t, "size without a response", len(call.AppendReply(nil, 0, nil)), HeaderLen)
	}
}

func TestFailuresKeepTheirErrnoAndText(t *testing.T) {
	long := strings.Repeat("x", MaxFrame)
	for cause, want := range map[error]Failure{
		fmt.Errorf("PD 3: %w", syscall.EBUSY): {syscall.EBUSY, "PD 3: " + syscall.EBUSY.Error()},
		syscall.Errno(0):                      {syscall.EIO, syscall.Errno(0).Error()},
		errors.New(long):                      {syscall.EIO, long[:MaxFrame-HeaderLen]},
	} {
		_, _, err := SplitReply(AppendFailure(nil, cause))
		must.Equal(t, "errno", errnoOf(err), want.Errno)
		must.Equal(t, "text", err.Error(), want.Text)
	}
	_, _, err := SplitReply(make([]byte, HeaderLen-1))
	must.Equal(t, "short reply", errnoOf(err), syscall.EINVAL)
}

func TestUserHandleOf(t *testing.T) {
	record := Append(nil, uint64(1<<40))
	must.Equal(t, "userHandles", []uint64{UserHandleOf(record), UserHandleOf(record[:7]), UserHandleOf(append(record, 0))}, []uint64{1 << 40, 0, 0})
}
