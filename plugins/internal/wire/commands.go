package wire

import (
	"os"
	"reflect"
	"strings"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// bodies has the types of a request's body, by their names in lower case. A
// command travels as the one with the name of its own type.
var bodies = func() map[string]reflect.Type {
	types, request := map[string]reflect.Type{}, new(pb.Request)
	message := request.ProtoReflect()
	for fields, i := message.Descriptor().Oneofs().ByName("body").Fields(), 0; i < fields.Len(); i++ {
		message.Set(fields.Get(i), message.NewField(fields.Get(i)))
		types[strings.ReplaceAll(string(fields.Get(i).Name()), "_", "")] = reflect.TypeOf(request.GetBody())
	}
	return types
}()

// BodyOf returns the type of the body that a command travels as.
func BodyOf(command reflect.Type) reflect.Type { return bodies[strings.ToLower(command.Name())] }

// content returns the message in a body or, if that holds only a number, the body.
func content(body reflect.Value) reflect.Value {
	if inner := body.Elem().Field(0); inner.Kind() == reflect.Pointer {
		return inner
	}
	return body
}

// EncodeCommand returns the request for a command, and the files that go with it.
func EncodeCommand[C any](command C) (request *pb.Request, files []*os.File) {
	// The copy lets arrays be addressed.
	value := reflect.New(reflect.TypeOf(command)).Elem()
	value.Set(reflect.ValueOf(command))
	request, body := new(pb.Request), reflect.New(BodyOf(value.Type()).Elem())
	encode(content(body), value, &files)
	reflect.ValueOf(&request.Body).Elem().Set(body)
	return request, files
}

// DecodeCommand undoes EncodeCommand, for a command of the given type.
func DecodeCommand[C any](command reflect.Type, request *pb.Request, files []*os.File) C {
	value := reflect.New(command).Elem()
	decode(value, content(reflect.ValueOf(request.GetBody())), &files)
	return value.Interface().(C)
}
