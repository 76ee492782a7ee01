package abi

import "github.com/verbena-rdma/verbena/core/ib"

// Query is a question about the stack as a whole.
type Query struct {
	// Inspect asks for actors and counters, which take longer to collect.
	Inspect bool `json:"inspect,omitempty"`
}

// Answer describes a running stack.
type Answer struct {
	// Root is the directory that stands in for / in the paths of RDMA devices.
	Root    string   `json:"root"`
	Devices []Device `json:"devices"`

	Actors []Actor `json:"actors,omitempty"`
	// Counters are by actor path, then by name.
	Counters map[string]map[string]uint64 `json:"counters,omitempty"`
}

// Device is one device that is present.
type Device struct {
	Name string `json:"name"`
	// Number is the N of /dev/infiniband/uverbsN.
	Number Handle        `json:"number"`
	Attr   ib.DeviceAttr `json:"attr"`
}

// ActorKind is a row of the actor table.
type ActorKind string

// Kinds of actor.
const (
	KindDriver ActorKind = "driver"
	KindDevice ActorKind = "device"
	KindPort   ActorKind = "port"
	KindCMID   ActorKind = "cm_id"
	KindClient ActorKind = "client"
	// KindListener is a listening RDMA-CM id. It is part of its client's actor,
	// and is listed so that a script can tell when a server is ready.
	KindListener ActorKind = "listener"
)

// Actor is one line of `verbena ps`. Its JSON form is promised to users.
type Actor struct {
	Path     string    `json:"path"`
	Kind     ActorKind `json:"kind"`
	State    string    `json:"state"`
	Restarts int       `json:"restarts"`
	// PID is the process of a driver or a client.
	PID int `json:"pid,omitempty"`
	// Detail is for people, and has no fixed form.
	Detail string `json:"detail,omitempty"`
}
