package sysfs_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestKernelDevicesAreLinkedUnderTheStacksNumbers(t *testing.T) {
	view, kernel := &sysfs.View{Root: t.TempDir(), Kernel: t.TempDir()}, fstest.MapFS{}
	for name, content := range map[string]string{
		"sys/class/infiniband/mlx5_0/node_guid": "0000:0000:0000:0002", "sys/class/infiniband/vb0/node_guid": "0000:0000:0000:0001",
		"sys/class/infiniband_verbs/uverbs0/ibdev": "mlx5_0", "dev/infiniband/uverbs0": "the kernel's verbs",
		"sys/class/infiniband_mad/issm7/ibdev": "mlx5_0", "sys/class/infiniband_mad/issm7/port": "1",
		"sys/class/infiniband_mad/umad7/ibdev": "mlx5_0", "sys/class/infiniband_mad/umad7/port": "1", "dev/infiniband/umad7": "the kernel's umad",
	} {
		kernel[name] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	if err := os.CopyFS(view.Kernel, kernel); err != nil {
		t.Fatal(err)
	}
	devices := []abi.Device{
		{Name: "vb0", Number: 0, Attr: ib.DeviceAttr{GUID: 1, Limits: ib.Limits{QPs: 1}, Ports: make([]ib.PortAttr, 2)}},
		{Name: "mlx5_0", Number: 1, Attr: ib.DeviceAttr{GUID: 2, Ports: make([]ib.PortAttr, 1)}},
		{Name: "mads0", Number: 2, Attr: ib.DeviceAttr{GUID: 3, Ports: make([]ib.PortAttr, 1)}},
	}
	shows := func(devices []abi.Device, files map[string]string) {
		t.Helper()
		if err := view.Show(devices); err != nil {
			t.Fatal(err)
		}
		for name, want := range files {
			if got, err := os.ReadFile(filepath.Join(view.Root, name)); string(got) != want || want == "" && !os.IsNotExist(err) {
				t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
			}
		}
	}
	shows(devices, map[string]string{
		"dev/infiniband/uverbs0": "\n", "dev/infiniband/uverbs1": "the kernel's verbs\n", "dev/infiniband/uverbs2": "",
		"sys/class/infiniband_verbs/uverbs1/ibdev": "mlx5_0\n", "sys/class/infiniband/mlx5_0/node_type": "",
		"dev/infiniband/umad0": "0 1\n", "dev/infiniband/umad1": "the kernel's umad\n", "dev/infiniband/umad2": "2 1\n", "dev/infiniband/umad3": "0 2\n",
		"sys/class/infiniband_mad/umad3/ibdev": "vb0\n", "sys/class/infiniband_mad/umad3/port": "2\n", "sys/class/infiniband_mad/abi_version": "5\n",
	})
	shows(devices[2:], map[string]string{"dev/infiniband/uverbs1": "", "sys/class/infiniband/mlx5_0/node_guid": "", "dev/infiniband/umad2": "2 1\n"})
	if _, err := os.Stat(view.Kernel + "/sys/class/infiniband/mlx5_0/node_guid"); err != nil {
		t.Errorf("the kernel's own file has gone with the link: %v", err)
	}
}
