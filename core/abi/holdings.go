package abi

// Holdings is what programs can wait on. It lets a hang be explained.
type Holdings struct {
	Channels []Channel `json:"channels,omitempty"`
	CQs      []HeldCQ  `json:"cqs,omitempty"`
}

// Inode tells a socket from all others, in whichever process it is open.
type Inode uint64

// ChannelKind says what a channel's events are.
type ChannelKind string

// The kinds of channel.
const (
	CMChannel         ChannelKind = "cm"
	CompletionChannel ChannelKind = "completion"
	AsyncChannel      ChannelKind = "async"
)

// Channel is a descriptor from which a program reads events.
type Channel struct {
	Kind  ChannelKind `json:"kind"`
	Inode Inode       `json:"inode"`
	PID   int         `json:"pid"`
	// Device is empty for RDMA-CM's channels, and the rest is only for those.
	Device string   `json:"device,omitempty"`
	Ports  []uint16 `json:"ports,omitempty"`
	// Connected counts the ids that have, or are making, a connection, and Disconnected those that had one.
	Connected    int `json:"connected,omitempty"`
	Disconnected int `json:"disconnected,omitempty"`
	Unread       int `json:"unread,omitempty"`
}

// HeldCQ is a completion queue.
type HeldCQ struct {
	Device string `json:"device"`
	PID    int    `json:"pid"`
	// Channel is zero if it has none.
	Channel  Inode  `json:"channel,omitempty"`
	Armed    bool   `json:"armed,omitempty"`
	Unpolled uint32 `json:"unpolled,omitempty"`
}

// WatchSocketSuffix follows a view's path in that of the socket to which the
// preload library reports its process. Only `verbena explore` listens there.
const WatchSocketSuffix = ".watch"

// WatchReport is what the library sends there. Return addresses follow, from
// the innermost. Each report is answered with one byte.
type WatchReport struct {
	// Signal is zero when the process first opens a device.
	Signal uint32
	Thread uint32
}

// MaxWatchFrames bounds the addresses of a WatchReport.
const MaxWatchFrames = 48

// WatchBacktraceSignal asks a thread for a report. It is SIGSTKFLT, which nothing else sends.
const WatchBacktraceSignal = 16
