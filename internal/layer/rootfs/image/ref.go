package image

import (
	"path/filepath"
	"slices"
	"strings"
)

// IsPath reports whether the spelling of ref alone makes it a local image, and
// not a registry reference: it is absolute, starts with ".", or has the name of a
// tar archive before any ":NAME". It does not look at the file system.
func IsPath(ref string) bool {
	name, _, _ := strings.Cut(ref, ":")
	suffixes := []string{".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".txz", ".tar.bz2"}
	archive := slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
	return archive || filepath.IsAbs(ref) || strings.HasPrefix(ref, ".")
}
