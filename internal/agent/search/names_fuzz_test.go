package search

import (
	"io/fs"
	"path"
	"testing"
)

// A walk enters every directory above a file that its glob chooses.
func FuzzNames(f *testing.F) {
	for _, glob := range []string{"*.go", "a/**.go", "{a,b}/*/c.go", "./a//[b-c]/", "**/b/*", "../a"} {
		f.Add(glob, "a/b/c.go")
	}
	f.Fuzz(func(t *testing.T, glob, name string) {
		n, err := newNames(glob)
		if err != nil || n == nil || n.negated || !fs.ValidPath(name) || !n.chooses(name, path.Base(name)) {
			return
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if !n.enters(dir, path.Base(dir)) {
				t.Errorf("%q chooses %q, and passes over %q", glob, name, dir)
			}
		}
	})
}
