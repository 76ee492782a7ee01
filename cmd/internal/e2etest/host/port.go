package host

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
)

// Port is a TCP or RDMA-CM port.
type Port uint16

func (p Port) String() string { return strconv.Itoa(int(p)) }

// These lie below the range from which Linux gives ports to outgoing connections.
const firstPort, portCount = 20000, 12000

// ReservePort returns an unused TCP port that no other caller, in any process,
// gets until the claim is closed. The claim is an abstract socket, which has
// the same scope as a port and cannot outlive its process.
func ReservePort() (Port, io.Closer, error) {
	failure := errors.New("every one tried is in use")
	for range 1000 {
		port := Port(firstPort + rand.N(portCount))
		claim, err := net.Listen("unix", "@verbena-port-"+port.String())
		if err != nil {
			failure = err
			continue
		}
		if len(socketStates(port)) == 0 {
			return port, claim, nil
		}
		claim.Close()
	}
	return 0, nil, fmt.Errorf("no free TCP port: %w", failure)
}

// Listening reports whether a TCP socket listens on the port. It does not
// connect, because most servers here accept only one client.
func (p Port) Listening() bool {
	const listen = "0A"
	return socketStates(p)[listen]
}

func socketStates(port Port) map[string]bool {
	const localColumn, stateColumn = 1, 3
	states, suffix := map[string]bool{}, fmt.Sprintf(":%04X", uint16(port))
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // There may be no IPv6.
		for line := range strings.Lines(string(table)) {
			if columns := strings.Fields(line); len(columns) > stateColumn && strings.HasSuffix(columns[localColumn], suffix) {
				states[columns[stateColumn]] = true
			}
		}
	}
	return states
}
