package umad

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// maxWaiting bounds a file's requests that wait for responses.
const maxWaiting = 1024

// request is a datagram that waits for its response.
type request struct {
	Datagram
	agent *agent
	// header is as the program wrote it, to be given back.
	header      Header
	retriesLeft uint32
	deadline    time.Time
}

func (r *request) rearm(now time.Time) {
	r.deadline = now.Add(time.Duration(r.header.TimeoutMS) * time.Millisecond)
}

// Write takes a record from the program, and returns what to send.
func (f *File) Write(now time.Time, num ib.PortNum, port *ib.PortAttr, record []byte) (Datagram, error) {
	h, data, err := Split(record, f.headerLen)
	switch {
	case err != nil || len(data) < rmppEnd || h.Agent >= maxAgents:
		return Datagram{}, invalid("a write of %d bytes for agent %d", len(record), h.Agent)
	case f.agents[h.Agent] == nil:
		return Datagram{}, fmt.Errorf("agent %d is not registered: %w", h.Agent, syscall.EIO)
	}
	a := f.agents[h.Agent]
	d, err := h.Datagram(num, port, data)
	switch {
	case err != nil:
		return Datagram{}, err
	case isSegment(&d.MAD) && a.RMPPVersion != 0 && a.Flags&userRMPP == 0:
		return Datagram{}, fmt.Errorf("the stack does no RMPP; register with the flag for doing it oneself: %w", syscall.EOPNOTSUPP)
	case len(data) > mad.Len:
		return Datagram{}, invalid("a MAD of %d bytes", len(data))
	}
	if !isResponse(&d.MAD) {
		d.MAD.SetTID(mad.TID(a.number)<<32 | d.MAD.TID()&(1<<32-1))
	}
	if !isSegment(&d.MAD) && slices.ContainsFunc(f.waiting, func(r *request) bool { return r.isRepeatedBy(&d) }) {
		return Datagram{}, invalid("a MAD with TID %v is still waiting for its response", d.MAD.TID())
	}
	if h.TimeoutMS > 0 {
		if len(f.waiting) == maxWaiting {
			return Datagram{}, fmt.Errorf("%d MADs are waiting for responses: %w", maxWaiting, syscall.ENOMEM)
		}
		r := &request{Datagram: d, agent: a, header: h, retriesLeft: h.Retries}
		r.rearm(now)
		f.waiting = append(f.waiting, r)
	}
	return d, nil
}

func (r *request) sameTransaction(d *Datagram) bool {
	return r.MAD.TID() == d.MAD.TID() && r.MAD.Class() == d.MAD.Class()
}

func (r *request) samePeer(d *Datagram) bool {
	return r.RemoteGID == d.RemoteGID && r.RemoteLID == d.RemoteLID
}

func (r *request) isRepeatedBy(d *Datagram) bool {
	return r.sameTransaction(d) && isResponse(&r.MAD) == isResponse(&d.MAD) && (!isResponse(&d.MAD) || r.samePeer(d))
}

// Deadline returns when Expire next has work, or the zero time.
func (f *File) Deadline() (first time.Time) {
	for _, r := range f.waiting {
		if first.IsZero() || r.deadline.Before(first) {
			first = r.deadline
		}
	}
	return first
}

// Expire returns the requests to send again, and for the program to read, the
// records of those that have been sent for the last time.
func (f *File) Expire(now time.Time) (resend []Datagram, records [][]byte) {
	f.waiting = slices.DeleteFunc(f.waiting, func(r *request) bool {
		switch {
		case now.Before(r.deadline):
			return false
		case r.retriesLeft > 0:
			r.retriesLeft--
			r.rearm(now)
			resend = append(resend, r.Datagram)
			return false
		}
		r.header.Status = uint32(syscall.ETIMEDOUT)
		records = append(records, Join(r.header, f.headerLen, r.MAD[:mad.HeaderLen]))
		return true
	})
	return resend, records
}

// Receive returns the file that a datagram is for, and the record for it to
// read. The file is nil if no agent claims the datagram.
func (p *Port) Receive(port *ib.PortAttr, d *Datagram) (*File, []byte) {
	h, err := d.Header(port)
	if err != nil || d.MAD.BaseVersion() != mad.BaseVersion {
		return nil, nil
	}
	a := p.claimant(d)
	if a == nil {
		return nil, nil
	}
	h.Agent, h.Length = a.ID, uint32(a.file.headerLen+mad.Len)
	return a.file, Join(h, a.file.headerLen, d.MAD[:])
}

func (p *Port) claimant(d *Datagram) *agent {
	if !isResponse(&d.MAD) {
		for _, a := range p.services[serviceOf(&d.MAD)] {
			if a.Methods.Has(d.MAD.Method()) {
				return a
			}
		}
		return nil
	}
	a := p.agents[uint32(d.MAD.TID()>>32)]
	if a == nil {
		return nil
	}
	f := a.file
	if i := slices.IndexFunc(f.waiting, func(r *request) bool { return r.agent == a && r.sameTransaction(d) && r.samePeer(d) }); i >= 0 {
		f.waiting = slices.Delete(f.waiting, i, i+1)
		return a
	}
	// Only the first segment of a long response finds its request waiting.
	if isSegment(&d.MAD) && a.Flags&userRMPP != 0 {
		return a
	}
	return nil
}

// Refusal returns the answer to a datagram that no agent claims, if it gets one.
func Refusal(d Datagram) (answer Datagram, ok bool) {
	const method, status = 3, 4
	m := &d.MAD
	if m.BaseVersion() != mad.BaseVersion || isSubnet(m.Class()) || isResponse(m) || m.Method() != methodGet && m.Method() != methodSet {
		return Datagram{}, false
	}
	m[method], m[status], m[status+1] = byte(methodGet|responseBit), 0, statusUnsupported
	return d, true
}
