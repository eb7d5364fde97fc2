// Package copyin carries a sandbox's grants into its guest, as a tar archive
// whose names are the host's paths.
package copyin

// Plan says what is copied. Its paths are absolute and clean, and the most
// specific one decides.
type Plan struct {
	Grants []string
	Hidden []string // each leaves an empty file or folder
	// Links are copied too, so that a grant is found by the path that it was
	// asked for.
	Links []string
	// Replaced gives other content to the files at these paths.
	Replaced map[string][]byte
	// Generated are further files, by path.
	Generated map[string][]byte
	// Limit bounds the bytes of all files together.
	Limit int64
}

// maxDepth is above what a path of the kernel's 4,096 bytes usually reaches,
// and bounds the open folders.
const maxDepth = 512
