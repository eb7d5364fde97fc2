package state

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

var roots sync.Map // base as given → *Root

// The lengths of the random part of a name. A state directory may hold TMPDIR, and the path of a
// Unix socket has only 107 bytes, so it gets the short one.
const (
	randomLen = 26 // of rand.Text
	shortLen  = 8
)

const randomAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567" // of rand.Text

func prefix() string { return ".sandbox-" + strconv.Itoa(os.Geteuid()) + "-" }

// Open returns the root at base, which it creates if need be. The default, "",
// is /var/tmp, or failing that the temporary directory. The first Open of a base
// sweeps it in the background.
func Open(base string) (*Root, error) {
	if r, ok := roots.Load(base); ok && (base == "" || filepath.IsAbs(base) && exists(base)) {
		return r.(*Root), nil
	}
	if base != "" {
		if err := os.MkdirAll(base, 0o700); err != nil {
			return nil, fmt.Errorf("state directory: %w", err)
		}
	}
	r, err := At(base)
	if err != nil {
		return nil, err
	}
	if _, seen := roots.Swap(base, r); !seen {
		go Sweep(r.base)
	}
	return r, nil
}

// At is like Open, but base must exist, and is not swept.
func At(base string) (*Root, error) {
	var err error
	if base == "" {
		base, err = defaultBase()
	}
	if err == nil {
		base, err = filepath.Abs(base)
	}
	if err == nil {
		base, err = filepath.EvalSymlinks(base)
	}
	if err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	}
	return &Root{base}, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Orphan returns an unused path in base, at which Sweep removes any directory that
// is not locked.
func Orphan(base string) string { return orphan(base, randomLen) }

func orphan(base string, length int) string {
	return filepath.Join(base, prefix()+rand.Text()[:length])
}

// Sweeps reports whether name has the form that Orphan or New gives it for this user, and so is
// one that Sweep would remove.
func Sweeps(name string) bool {
	rest, ok := strings.CutPrefix(name, prefix())
	return ok && (len(rest) == randomLen || len(rest) == shortLen && strings.Trim(rest, randomAlphabet) == "")
}
