package adapter

import "github.com/verbena-rdma/verbena/plugins"

// List implements plugins.Listing, for a Fabric that does.
func (a *adapter) List(id plugins.DeviceID) (tables []plugins.Table) {
	if listing, ok := a.fabric.(plugins.Listing); ok {
		a.engine.call(func() { tables = listing.List(id) })
	}
	return tables
}
