package adapter

// Do runs task on the engine and waits for it, which lets a link's own
// goroutines use the port. It is the one method that may be called from
// outside the engine, and it must not be called from inside. Once the link has
// been closed it does nothing, so Close need not wait for those goroutines.
func (p *Port) Do(task func()) {
	p.engine.call(func() {
		if p.engine.devices[p.device.id] == p.device {
			task()
		}
	})
}
