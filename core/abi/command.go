package abi

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"syscall"
)

// Command is a pointer to one of this package's command structures. They
// leave out the response pointer, which is in the [Call].
type Command interface{ form() form }

// Response is one of this package's response structures.
type Response interface{ response() }

// form is how a command is written.
type form struct {
	// word is the command's name in fault rules, and so is promised to users. An
	// extended command has that of the basic one.
	word string
	code uint32
	// responseLen is the least room that the caller must offer, and zero if
	// there is no response. Its pointer lies at pointerAt in the body.
	responseLen, pointerAt int
	// optionalLen is how much of the end an older library leaves out.
	optionalLen int
	// providerLen is how much of an extended response is the provider's.
	providerLen int
	// providersPointer says that the pointer is in the provider's part, and
	// that the header does not count the room behind it.
	providersPointer bool
}

const pointerLen = 8

// standInPointer is for a client that takes the response from the reply's
// frame, and so has no real pointer.
const standInPointer Pointer = 1

// Call is a decoded write.
type Call struct {
	Command Command
	// Pointer and Room say where the response goes.
	Pointer Pointer
	Room    int
	// Extra is what followed the command.
	Extra []byte
}

// Name returns the name of a command's type, for messages.
func Name(c Command) string {
	if call, is := c.(*DataCall); is {
		return call.Verb.String()
	}
	return reflect.TypeOf(c).Elem().Name()
}

// table finds the type of a command by its number.
type table map[uint32]reflect.Type

func tableOf(commands ...Command) table {
	t := table{}
	for _, c := range commands {
		t[c.form().code] = reflect.TypeOf(c).Elem()
	}
	return t
}

func (t table) new(code uint32) (Command, bool) {
	kind, ok := t[code]
	if !ok {
		return nil, false
	}
	return reflect.New(kind).Interface().(Command), true
}

// decodeBody fills in a call from the body of a command that has its response
// pointer inside. tooShort is the errno for a body that is.
func decodeBody(c Command, body []byte, room int, tooShort syscall.Errno) (Call, error) {
	f, call, size := c.form(), Call{Command: c, Room: room}, binary.Size(c)
	if f.providersPointer {
		call.Room = f.responseLen
	}
	least := size - f.optionalLen
	if f.responseLen > 0 {
		least += pointerLen
	}
	if len(body) < least {
		return Call{}, fmt.Errorf("%s needs %d bytes and has %d: %w", Name(c), least, len(body), tooShort)
	}
	if f.responseLen > 0 {
		call.Pointer = Pointer(native.Uint64(body[f.pointerAt:]))
		body = slices.Concat(body[:f.pointerAt], body[f.pointerAt+pointerLen:])
	}
	if len(body) < size {
		body = slices.Concat(body, make([]byte, size-len(body)))
	}
	if _, err := Split(body, c); err != nil {
		return Call{}, err
	}
	return call.checkRoom()
}

// checkRoom returns the call if its response has somewhere to go.
func (c *Call) checkRoom() (Call, error) {
	switch need := c.Command.form().responseLen; {
	case c.Room < need:
		return Call{}, fmt.Errorf("%s answers with %d bytes and has room for %d: %w", Name(c.Command), need, c.Room, syscall.ENOSPC)
	case need > 0 && c.Pointer == 0:
		return Call{}, fmt.Errorf("%s has a null response pointer: %w", Name(c.Command), syscall.EFAULT)
	}
	return *c, nil
}

// encodeBody undoes decodeBody.
func encodeBody(c Command) []byte {
	body, f := Append(nil, c), c.form()
	if f.responseLen > 0 {
		body = slices.Insert(body, f.pointerAt, Append(nil, standInPointer)...)
	}
	return body
}

// AppendReply appends the frame that answers c. The response may be nil.
func (c *Call) AppendReply(dst []byte, file Handle, response Response) []byte {
	const commonRoom = 512
	end := len(dst) + HeaderLen + c.Room
	if dst = Append(slices.Grow(dst, HeaderLen+min(c.Room, commonRoom)), &ReplyHeader{File: file, Pointer: c.Pointer}); response != nil {
		dst = Append(dst, response)
	}
	return dst[:min(len(dst), end)]
}
