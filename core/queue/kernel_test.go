package queue

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func TestOffsetsMatchTheKernelHeaders(t *testing.T) {
	source := strings.Builder{}
	source.WriteString("#include <stddef.h>\n#include <rdma/ib_user_verbs.h>\n#include <rdma/rdma_user_rxe.h>\n")
	hold := func(expression string, value int) {
		fmt.Fprintf(&source, "_Static_assert(%s == %d, \"Go has %[2]d for %[1]s\");\n", expression, value)
	}
	for structure, fields := range map[string]map[string]int{
		"rxe_queue_buf": {
			"log2_elem_size": offSlotLog2, "index_mask": offMask, "producer_index": offProducer,
			"consumer_index": offConsumer, "data": headerLen,
		},
		"rxe_send_wqe": {
			"wr.wr_id": sendID, "wr.opcode": sendOpcode, "wr.send_flags": sendFlags, "wr.ex.imm_data": sendImm,
			"wr.wr.rdma.remote_addr": sendTarget, "wr.wr.rdma.rkey": sendTarget + 8,
			"wr.wr.atomic.remote_addr": sendTarget, "wr.wr.atomic.compare_add": sendTarget + 8,
			"wr.wr.atomic.swap": sendTarget + 16, "wr.wr.atomic.rkey": sendTarget + 24,
			"wr.wr.ud.remote_qpn": sendTarget, "wr.wr.ud.remote_qkey": sendTarget + 4, "wr.wr.ud.ah_num": sendTarget + 12,
			"wr.wr.mw.addr": sendTarget, "wr.wr.mw.length": sendTarget + 8, "wr.wr.mw.mr_lkey": sendTarget + 16,
			"wr.wr.mw.mw_rkey": sendTarget + 20, "wr.wr.mw.rkey": sendTarget + 24, "wr.wr.mw.access": sendTarget + 28,
			"wr.ex.invalidate_rkey": sendImm,
			"dma.length":            sendLength, "dma.num_sge": sendSGEs, "dma.sge": sendHeadLen, "dma.inline_data": sendHeadLen,
		},
		"rxe_recv_wqe": {"wr_id": recvID, "dma.num_sge": recvSGEs, "dma.sge": recvHeadLen},
		"rxe_sge":      {"addr": 0, "length": 8, "lkey": 12},
		"ib_uverbs_wc": {
			"wr_id": wcID, "status": wcStatus, "opcode": wcOpcode, "byte_len": wcBytes, "ex.imm_data": wcImm,
			"qp_num": wcQP, "src_qp": wcSourceQP, "wc_flags": wcFlags, "pkey_index": wcPKeyIndex, "slid": wcSLID,
			"sl": wcSL, "port_num": wcPort,
		},
	} {
		for field, offset := range fields {
			hold(fmt.Sprintf("offsetof(struct %s, %s)", structure, field), offset)
		}
	}
	for structure, size := range map[string]int{
		"rxe_queue_buf": headerLen, "rxe_send_wqe": sendHeadLen, "rxe_recv_wqe": recvHeadLen, "rxe_sge": SGELen, "ib_uverbs_wc": wcLen,
	} {
		hold("sizeof(struct "+structure+")", size)
	}

	cc := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-xc", "-")
	cc.Stdin = strings.NewReader(source.String())
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("cc, which needs linux-libc-dev: %v\n%s", err, out)
	}
}
