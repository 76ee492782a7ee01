package tid

// SetGenerations gives every flow of an idle context one generation.
func (x *Context) SetGenerations(g Generation) {
	for i := range x.flows {
		x.flows[i].generation = g
	}
}
