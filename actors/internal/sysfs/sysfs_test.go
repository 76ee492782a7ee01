package sysfs_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestFilesHaveTheFormsThatRDMACoreReads(t *testing.T) {
	const guid ib.GUID = 0x0200_0000_0000_00AB
	root := t.TempDir()
	if err := (&sysfs.View{Root: root}).Show([]abi.Device{{Name: "vb7", Number: 3, Attr: ib.DeviceAttr{GUID: guid, Limits: ib.Limits{QPs: 1}, Ports: []ib.PortAttr{{
		State: ib.PortActive, LinkLayer: ib.LinkEthernet, MTU: ib.MTU4096, PKeys: []ib.PKey{ib.DefaultPKey},
		GIDs: []ib.GID{guid.LinkLocal(), ib.GIDOf(netip.MustParseAddr("127.0.0.9")), {}},
	}}}}}); err != nil {
		t.Fatal(err)
	}
	const device, port, verbs = "sys/class/infiniband/vb7/", "sys/class/infiniband/vb7/ports/1/", "sys/class/infiniband_verbs/"
	for name, want := range map[string]string{
		"dev/infiniband/uverbs3": "", "dev/infiniband/rdma_cm": "", "sys/class/misc/rdma_cm/abi_version": "4",
		verbs + "abi_version": "6", verbs + "uverbs3/ibdev": "vb7", verbs + "uverbs3/dev": "231:195", verbs + "uverbs3/abi_version": "2",
		device + "node_guid": "0200:0000:0000:00ab", device + "node_type": "1: CA", device + "device/modalias": "rdma_device:Nrxe0",
		port + "state": "4: ACTIVE", port + "link_layer": "Ethernet", port + "pkeys/0": "0xffff", port + "lid": "0x0",
		port + "gids/0": "fe80:0000:0000:0000:0200:0000:0000:00ab", port + "gids/1": "0000:0000:0000:0000:0000:ffff:7f00:0009",
		port + "gid_attrs/types/2": "RoCE v2", port + "gid_attrs/ndevs/1": "lo",
	} {
		if got, err := os.ReadFile(filepath.Join(root, name)); string(got) != want+"\n" {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
}
