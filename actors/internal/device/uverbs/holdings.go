package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Holdings lists the channels and completion queues of the device's programs.
func (d *Device) Holdings() (h abi.Holdings) {
	for _, c := range d.contexts {
		if c.async != nil {
			h.Channels = append(h.Channels, abi.Channel{Kind: abi.AsyncChannel, Inode: c.async.Inode(), PID: c.opener.owner.PID, Device: d.Info.Name})
		}
		for ch := range c.channels.All() {
			h.Channels = append(h.Channels, abi.Channel{Kind: abi.CompletionChannel, Inode: ch.pipe.Inode(), PID: ch.creator.owner.PID, Device: d.Info.Name})
		}
		// Only the shared memory says what is armed and what has been polled.
		_ = fdpass.With(c.queues, func(fd int) error {
			memory, err := unix.Mmap(fd, 0, queue.ContextBytes, unix.PROT_READ, unix.MAP_SHARED)
			if err != nil {
				return err
			}
			for cq := range c.cqs.All() {
				h.CQs = append(h.CQs, c.heldCQ(cq, memory))
			}
			return unix.Munmap(memory)
		})
	}
	return h
}

func (c *context) heldCQ(cq *completionQueue, memory []byte) abi.HeldCQ {
	held := abi.HeldCQ{Device: c.device.Info.Name, PID: cq.creator.owner.PID, Armed: queue.OpenControl(memory).Armed(queue.Slot(cq.handle)) != 0}
	if cq.channel != nil {
		held.Channel = cq.channel.pipe.Inode()
	}
	if ring, err := queue.OpenCompletion(memory, cq.ring); err == nil {
		producer, _ := ring.Producer()
		consumer, _ := ring.Consumer()
		held.Unpolled = ring.Between(consumer, producer)
	}
	return held
}
