package ib_test

import (
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
)

// The last value of each table shows that no name before it is missing.
func TestNames(t *testing.T) {
	for value, want := range map[fmt.Stringer]string{
		ib.UD:                 "UD",
		ib.QPError:            "ERR",
		ib.PortActive:         "ACTIVE",
		ib.LinkEthernet:       "Ethernet",
		ib.EventPortError:     "PORT_ERR",
		ib.WRFetchAdd:         "ATOMIC_FETCH_AND_ADD",
		ib.WCRNRRetryExceeded: "RNR_RETRY_EXC_ERR",
		ib.WCRecvWriteImm:     "RECV_RDMA_WITH_IMM",
		ib.QPType(0):          "UNKNOWN(0)",
		ib.WCOpcode(1 << 31):  "UNKNOWN(2147483648)",
	} {
		if got := value.String(); got != want {
			t.Errorf("%#v prints as %s, want %s", value, got, want)
		}
	}
}
