package rdma

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// eventBacklog is how many unread events a device keeps. Later ones are lost.
const eventBacklog = 1024

// Event is something that happened on a device and that no completion reports.
// It is about one of QP, CQ, SRQ and Port, or else about the whole device.
type Event struct {
	Type ib.AsyncEvent
	QP   *QP
	CQ   *CQ
	Port ib.PortNum
	SRQ  *SRQ
}

// NextEvent waits for the device's next asynchronous event.
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	select {
	case e := <-d.events:
		return e, nil
	case <-ctx.Done():
		return Event{}, ctx.Err()
	case <-d.lost:
	}
	select {
	case e := <-d.events:
		return e, nil
	default:
		return Event{}, d.lostError()
	}
}

// openEvents makes an event descriptor, and has a goroutine pass each of its
// records to handle. They end only when the device does.
func (d *Device) openEvents(command abi.Command, handle func(record []byte)) (abi.Handle, error) {
	reply, err := d.exchange(command, 0, nil)
	if err != nil {
		return 0, err
	}
	conn, err := fdpass.Conn(reply.Files[0])
	if err != nil {
		return 0, err
	}
	d.readers = append(d.readers, conn)
	d.reading.Go(func() {
		buf := make([]byte, 16)
		// A killed stack leaves one ECONNRESET in front of the last records.
		for n, err := conn.Read(buf); err == nil || errors.Is(err, syscall.ECONNRESET); n, err = conn.Read(buf) {
			if err == nil {
				handle(buf[:n])
			}
		}
		// The asynchronous events must all be in before the end is announced.
		if reply.Channel == 0 {
			if !d.isLost() {
				time.AfterFunc(flushPatience, d.noteIfAbandoned)
			}
			d.lose()
		}
	})
	return reply.Channel, nil
}

func (d *Device) readAsync(b []byte) {
	var record abi.AsyncRecord
	if _, err := abi.Split(b, &record); err != nil {
		return
	}
	e := Event{Type: record.Event}
	if e.Type == ib.EventDeviceFatal || e.Type.OfPort() {
		e.Port = ib.PortNum(record.Element)
		if e.Type.OfPort() {
			d.readPorts()
		}
	} else {
		d.mu.Lock()
		e.QP, e.CQ, e.SRQ = d.qps[record.Element], d.cqs[record.Element], d.srqs[record.Element]
		d.mu.Unlock()
		if e.QP == nil && e.CQ == nil && e.SRQ == nil {
			return // It was closed meanwhile.
		}
	}
	select {
	case d.events <- e:
	default:
	}
}

// readPorts brings Attr up to date, unless the device has gone meanwhile.
func (d *Device) readPorts() {
	answer, err := link.Ask(context.Background(), d.session.socket, abi.Query{})
	if err != nil {
		return
	}
	for _, now := range answer.Devices {
		if now.Attr.GUID == d.info.Attr.GUID && len(now.Attr.Ports) == len(d.info.Attr.Ports) {
			d.changed.Store(&now.Attr)
		}
	}
}

func (d *Device) readCompletion(b []byte) {
	d.mu.Lock()
	cq := d.cqs[abi.UserHandleOf(b)]
	d.mu.Unlock()
	if cq != nil {
		cq.poke()
	}
}
