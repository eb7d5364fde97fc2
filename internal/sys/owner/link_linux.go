package owner

import "golang.org/x/sys/unix"

// Link makes a hard link between two paths beneath dir. The paths may have several
// components, so nobody else may be writing to dir.
func (a *Agent) Link(dir int, from, to string) error {
	h, err := a.helperFor(unix.Linkat(dir, from, dir, to, 0))
	if h == nil {
		return err
	}
	return h.link(dir, from, to)
}

// Rename renames one absolute path to another. Moving a directory needs the right to write
// to it. Nobody else may be able to replace a directory on either path.
func (a *Agent) Rename(from, to string) error {
	h, err := a.helperFor(unix.Rename(from, to))
	if h == nil {
		return err
	}
	return h.rename(from, to)
}
