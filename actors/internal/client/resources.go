package client

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

var linuxStates = map[idState]msg.RDMACMState{
	bound: msg.RDMACMAddrBound, listening: msg.RDMACMListen, addrQuery: msg.RDMACMAddrQuery, addrResolved: msg.RDMACMAddrResolved,
	routeResolved: msg.RDMACMRouteResolved, connecting: msg.RDMACMConnect, disconnected: msg.RDMACMDisconnect,
}

// resources lists the ids on a device. A wildcard listener is on every one.
func (c *cmClient) resources(device abi.DeviceIndex) (list msg.Resources) {
	for id := range c.ids.All() {
		if id.device == nil && id.state != listening || id.device != nil && id.device.Index() != device {
			continue
		}
		row := msg.Resource{
			Kind: msg.ResourceCMID, Number: msg.ResourceNumber(c.Number*maxIDs) + msg.ResourceNumber(id.handle-1), PID: c.Process.PID,
			Port: id.path.Port, QPType: id.qpType,
			ID: &msg.CMIDResource{State: linuxStates[id.state], Space: id.space, Source: id.source, Dest: id.dest},
		}
		if id.qpn != 0 {
			row.QPs = []ib.QPN{id.qpn}
		}
		list.Rows = append(list.Rows, row)
	}
	return list
}

// holdings lists the channels, with what their ids are doing.
func (c *cmClient) holdings() (h abi.Holdings) {
	places := map[*channel]int{}
	for ch := range c.channels.All() {
		places[ch] = len(h.Channels)
		h.Channels = append(h.Channels, abi.Channel{Kind: abi.CMChannel, Inode: ch.pipe.Inode(), PID: c.Process.PID, Unread: ch.events.Len()})
	}
	for id := range c.ids.All() {
		switch ch := &h.Channels[places[id.channel]]; id.state {
		case listening:
			ch.Ports = append(ch.Ports, id.source.Port())
		case connecting:
			ch.Connected++
		case disconnected, removed:
			ch.Disconnected++
		}
	}
	return h
}
