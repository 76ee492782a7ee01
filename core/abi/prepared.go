package abi

// After most events librdmacm asks for the id's route or for its queue pair's
// attributes. A client whose GetEvent has the Arg WantsPrepared may find those
// answers after the event, and their length in the reply's File. They hold until
// its next request, or until a frame arrives whose File is PreparedRevoked. That
// frame answers no request.
const (
	WantsPrepared          = 1
	PreparedRevoked Handle = 1<<32 - 1
	// MaxPrepared bounds the length.
	MaxPrepared = 1024
)

// preparedHeader comes before each such response.
type preparedHeader struct {
	Code uint32
	// These are the command's fields after its response pointer.
	ID       Handle
	Argument uint32
	Length   uint32
}

// AppendPreparedRoute appends the answer to a [QueryRoute].
func AppendPreparedRoute(dst []byte, id Handle, r *RouteResponse) []byte {
	return appendPrepared(dst, &QueryRoute{}, id, 0, r)
}

// AppendPreparedQPAttr appends the answer to an [InitQPAttr].
func AppendPreparedQPAttr(dst []byte, c *InitQPAttr, r *QPAttrResponse) []byte {
	return appendPrepared(dst, c, c.ID, c.State, r)
}

func appendPrepared(dst []byte, c Command, id Handle, argument uint32, r Response) []byte {
	_, plan := planOf(r)
	return Append(Append(dst, &preparedHeader{Code: c.form().code, ID: id, Argument: argument, Length: uint32(plan.size)}), r)
}
