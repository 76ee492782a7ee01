package wire

import (
	"os"
	"reflect"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// Package plugins imports this one, so it hands over the conversions of its own
// types as it is initialised. The host finds them here.

// Command is a plugins.Command.
type Command interface{}

var (
	// encoders are by the type of a command, and decoders by that of a request's body.
	encoders = map[reflect.Type]func(*Conversion, Command, *pb.Request){}
	decoders = map[reflect.Type]func(*Conversion, *pb.Request) Command{}
	// conversions are those of the other types, by their own.
	conversions = map[reflect.Type]any{}
)

// DefineCommand says how a command of type T travels, as a request's body of type B.
func DefineCommand[T, B any](convert func(*Conversion, *T, *B)) struct{} {
	encoders[reflect.TypeFor[T]()] = func(x *Conversion, command Command, request *pb.Request) {
		value, body := command.(T), new(B)
		convert(x, &value, body)
		setBody(&request.Body, body)
	}
	decoders[reflect.TypeFor[*B]()] = func(x *Conversion, request *pb.Request) Command {
		var value T
		convert(x, &value, any(request.GetBody()).(*B))
		return value
	}
	return struct{}{}
}

// setBody does without the name of the body's interface, which is not exported.
func setBody[I, B any](field *I, body *B) { *field = any(body).(I) }

// EncodeCommand returns the request for a command, and the files that go with it.
func EncodeCommand(command Command) (*pb.Request, []*os.File) {
	x, request := &Conversion{encoding: true}, new(pb.Request)
	encoders[reflect.TypeOf(command)](x, command, request)
	return request, x.files
}

// IsCommand reports whether a request is a command that this release knows.
func IsCommand(request *pb.Request) bool { return decoders[reflect.TypeOf(request.GetBody())] != nil }

// DecodeCommand undoes EncodeCommand, for such a request.
func DecodeCommand(request *pb.Request, files []*os.File) Command {
	return decoders[reflect.TypeOf(request.GetBody())](&Conversion{files: files}, request)
}

// Define makes a conversion available as [Defined], and returns it.
func Define[T, M any](convert func(*Conversion, *T, **M)) func(*Conversion, *T, **M) {
	conversions[reflect.TypeFor[T]()] = convert
	return convert
}

// Defined is the conversion that was given to Define.
func Defined[T, M any](x *Conversion, value *T, field **M) {
	conversions[reflect.TypeFor[T]()].(func(*Conversion, *T, **M))(x, value, field)
}
