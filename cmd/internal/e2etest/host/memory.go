package host

import (
	"fmt"
	"os"
	"strings"
)

// PeakMemory sums the most bytes that each process has had resident.
func PeakMemory(pids ...PID) (total uint64, err error) {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, kibibytes, running := strings.Cut(string(status), "\nVmHWM:")
		if !running {
			return 0, fmt.Errorf("process %d has ended", pid)
		}
		total += uint64(leadingNumber(kibibytes)) << 10
	}
	return total, nil
}
