// Package copyin copies a sandbox's granted files into its microVM.
//
// Firecracker cannot share a host directory with a guest. So the host runs [Pack],
// which writes the grants as a tar archive whose names are the host's paths, and
// the guest runs [Unpack]. Hidden files are left out on the host, so their contents
// never enter the guest. [Update] later brings a copy up to date.
package copyin

// Plan says what to copy. Its paths are absolute and clean. Where a grant and a
// hidden path both cover a file, the more specific one decides.
type Plan struct {
	Grants []string
	Hidden []string // each is replaced by an empty file or directory
	// Links are symlinks to copy too, so that a grant can be reached by the path
	// that the caller gave.
	Links []string
	// Replaced gives other content to the files at these paths.
	Replaced map[string][]byte
	// Generated are further files, by path.
	Generated map[string][]byte
	// Limit bounds the bytes of all files together.
	Limit int64
	// Tracking may be nil.
	Tracking *Tracking
}

// maxDepth limits how deep directories may nest, since each level keeps a
// descriptor open. Real paths within the kernel's 4,096 bytes rarely get that deep.
const maxDepth = 512
