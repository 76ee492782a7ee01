package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// serviceManager is the socket at which systemd hears how a service is doing,
// as sd_notify(3) describes. It is empty if there is none.
type serviceManager string

// findServiceManager keeps the variable from the drivers, which are no service.
func findServiceManager() serviceManager {
	const variable = "NOTIFY_SOCKET"
	defer os.Unsetenv(variable) //nolint:errcheck // It cannot fail on Linux.
	return serviceManager(os.Getenv(variable))
}

func (m serviceManager) ready(status string) {
	line, _, _ := strings.Cut(status, "\n")
	m.notify("READY=1\nSTATUS=" + line)
}

func (m serviceManager) reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every Linux has that clock.
	m.notify(fmt.Sprint("RELOADING=1\nMONOTONIC_USEC=", time.Duration(now.Nano()).Microseconds()))
}

func (m serviceManager) stopping() { m.notify("STOPPING=1") }

func (m serviceManager) notify(state string) {
	if m == "" {
		return
	}
	conn, err := net.Dial("unixgram", string(m))
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // The write reports a broken socket.
		_, err = conn.Write([]byte(state))
	}
	if err != nil {
		report(fmt.Errorf("the service manager cannot be told: %w", err))
	}
}
