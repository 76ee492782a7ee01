package cm

import (
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// SIDRREQParams describes a datagram service to look up.
type SIDRREQParams struct {
	ServiceID mad.ServiceID
	Path      Path
	// Timeout is the wait after each transmission, before any time scale.
	Timeout      time.Duration
	MaxCMRetries uint8
	PrivateData  []byte
}

// SendSIDRREQ asks, from IDLE, which QP offers a datagram service.
func (c *Conn) SendSIDRREQ(now time.Time, p SIDRREQParams, ports Ports, out []Effect) ([]Effect, error) {
	req := &mad.SIDRREQ{RequestID: c.id, PKey: p.Path.PKey, ServiceID: p.ServiceID}
	if err := c.prepare(req, c.state == Idle, p.PrivateData); err != nil {
		return out, err
	}
	if p.Timeout <= 0 {
		return out, c.invalid(req, "timeout %v; it must be positive", p.Timeout)
	}
	path, err := p.Path.bind(ports)
	if err != nil {
		return out, fmt.Errorf("cm_id %v: SIDR_REQ: %w", c.id, err)
	}
	*c = Conn{
		device: c.device, id: c.id, state: SIDRREQSent, serviceID: p.ServiceID, path: path,
		replyWait: p.Timeout, maxRetries: p.MaxCMRetries, qp: qpSettings{kind: ib.UD},
	}
	c.tid = c.newTID()
	req.TID = c.tid
	return c.request(now, req, out), nil
}

// receiveSIDRREP follows Linux's cm_sidr_rep_handler.
func (c *Conn) receiveSIDRREP(rep *mad.SIDRREP, out []Effect) []Effect {
	if rep.RequestID != c.id || c.state != SIDRREQSent {
		return out
	}
	c.enter(Idle)
	notify := received(SIDRREPReceived, rep)
	notify.Status, notify.QKey = rep.Status, rep.QKey
	notify.Peer = QPParams{QPN: rep.QPN, ECE: ECE{VendorID: rep.VendorID, Options: rep.Modifier}}
	return append(out, notify)
}

// acceptSIDRREQ makes a new id the one that answers req, and returns its first event.
func (c *Conn) acceptSIDRREQ(req *mad.SIDRREQ, from Addr) Notify {
	*c = Conn{
		device: c.device, id: c.id, state: SIDRREQRcvd, serviceID: req.ServiceID, tid: req.TID,
		remoteID: req.RequestID, path: boundPath{Path: Path{Addr: from, PKey: req.PKey}},
		qp: qpSettings{kind: ib.UD},
	}
	return received(SIDRREQReceived, req)
}

// SIDRREPParams is the answer to a SIDR_REQ.
type SIDRREPParams struct {
	Status mad.SIDRStatus
	QPN    ib.QPN
	QKey   ib.QKey
	ECE    ECE
	// Info is additional information, at most [mad.InfoLen] bytes.
	Info        []byte
	PrivateData []byte
}

// SendSIDRREP answers a SIDR_REQ and returns the id to IDLE.
func (c *Conn) SendSIDRREP(p SIDRREPParams, out []Effect) ([]Effect, error) {
	rep := c.sidrREP(p.Status)
	rep.QPN, rep.QKey = p.QPN, p.QKey
	rep.VendorID, rep.Modifier = p.ECE.VendorID, p.ECE.Options
	err := c.prepare(rep, c.state == SIDRREQRcvd, p.PrivateData)
	if err != nil {
		return out, err
	}
	rep.Info, err = c.info(rep, p.Info)
	if err != nil {
		return out, err
	}
	c.enter(Idle)
	return c.send(rep, out), nil
}

func (c *Conn) sidrREP(status mad.SIDRStatus) *mad.SIDRREP {
	return &mad.SIDRREP{Header: c.header(), RequestID: c.remoteID, Status: status, ServiceID: c.serviceID}
}
