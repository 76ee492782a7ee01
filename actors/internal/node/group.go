package node

// Group calls a function once several things are done. It belongs to one actor.
type Group struct {
	waiting int
	then    func()
}

// NewGroup returns a group that calls then once it is closed and all is done.
func NewGroup(then func()) *Group { return &Group{waiting: 1, then: then} }

// Add returns the function that says that one more thing is done. Only its
// first call counts.
func (g *Group) Add() (done func()) {
	g.waiting++
	called := false
	return func() {
		if !called {
			called = true
			g.Close()
		}
	}
}

// Close says that nothing more will be added.
func (g *Group) Close() {
	g.waiting--
	if g.waiting == 0 {
		g.then()
	}
}
