package view

// Mask is a path at which commands do not see the host's content.
type Mask struct {
	Path string // as a command sees it, with symlinks resolved
	// Edited says that commands see the file without its secrets, rather than an empty one.
	Edited bool
	// Implied says that it is a default protection, which the caller did not ask for by name.
	Implied bool
}
