package host

// Succeeded reports whether the process exited with status 0. Call it only
// after Exited has closed.
func (p *Process) Succeeded() bool { return p.cmd.ProcessState.Success() }
