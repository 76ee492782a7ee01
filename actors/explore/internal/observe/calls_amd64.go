package observe

import "golang.org/x/sys/unix"

// Newer architectures have only the successors of these.
func init() {
	shapes[unix.SYS_POLL] = shape{blocking: inPoll, millis: 3}
	shapes[unix.SYS_SELECT] = shape{blocking: inSelect, limit: 5}
	shapes[unix.SYS_EPOLL_WAIT] = shape{blocking: inEpoll, millis: 4}
	shapes[unix.SYS_PAUSE] = shape{blocking: inPause}
}
