package uverbs

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file keeps track of whose each queue pair is, for fault rules.

// Connected notes that a cm_id has named a queue pair to its peer.
func (d *Device) Connected(qpn ib.QPN, owner msg.Process, id mad.CommID, labels judge.Labels) {
	if qp := d.ownQP(qpn, owner); qp != nil {
		qp.conn, qp.labels = id, labels
		d.tellLabels(qp)
	}
}

func (d *Device) noteModified(qp *queuePair, attr *ib.QPAttr, mask ib.QPAttrMask) {
	if mask&ib.AttrPort != 0 {
		qp.port = attr.Port
	}
	switch {
	case mask&ib.AttrState != 0 && attr.State == ib.QPReset:
		qp.conn, qp.labels.Peer, qp.labels.Service = 0, netip.Addr{}, 0
	case mask&ib.AttrAddress != 0 && qp.conn == 0:
		qp.labels.Peer = attr.Address.DGID.Addr()
	default:
		return
	}
	d.tellLabels(qp)
}

func (d *Device) tellLabels(qp *queuePair) {
	if d.labelsDriver && d.qps[qp.spec.QPN] == qp {
		d.execute(plugins.LabelQP{
			Context: qp.spec.Context, QP: qp.name(), Program: strings.ToValidUTF8(qp.labels.Program, "?"), Peer: qp.labels.Peer.As16(), Service: qp.labels.Service,
		}, func(host.Reply) {})
	}
}

// tellAllLabels acts on the first rule in a driver that needs them.
func (d *Device) tellAllLabels() {
	had := d.labelsDriver
	d.labelsDriver = slices.ContainsFunc(d.Rules.InDrivers(), (*judge.Rule).HasLabels)
	if !had && d.labelsDriver {
		for _, qp := range d.qps {
			d.tellLabels(qp)
		}
	}
}

// LabelNotice completes a driver's notice.
func (d *Device) LabelNotice(m msg.DriverNotice) *msg.DriverNotice {
	m.Labelled = true
	if qp := d.qps[m.Notice.QPN]; qp != nil {
		m.QPType, m.Labels = qp.spec.Type, qp.labels
		if qp.conn != 0 {
			m.Conn = d.Info.ConnPath(qp.conn)
		}
	}
	return &m
}

func (qp *queuePair) describe(s *judge.Subject) {
	s.QP, s.QPType, s.Labels = qp.spec.QPN, qp.spec.Type, qp.labels
}
