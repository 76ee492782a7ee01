package human

// Mistakes returns every error of type T that err is, wraps or joins, in order.
func Mistakes[T error](err error) (all []T) {
	switch err := err.(type) { //nolint:errorlint // This is the walk that errors.As stops at the first.
	case T:
		return []T{err}
	case interface{ Unwrap() error }:
		return Mistakes[T](err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			all = append(all, Mistakes[T](part)...)
		}
	}
	return all
}
