package dockerfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// memoryTree has the type of each file, by its absolute name. No file of it can be opened.
type memoryTree struct {
	tree
	kinds map[string]byte
}

func (m memoryTree) stat(name string) (*file, error) {
	if kind, ok := m.kinds[name]; ok {
		return &file{Header: tar.Header{Typeflag: kind}}, nil
	}
	return nil, fs.ErrNotExist
}

func (m memoryTree) list(dir string) (names []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(m.kinds)) {
		if name != "/" && path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	return names, nil
}

// FuzzArchive reads lines of "TYPE NAME [TARGET]" as an archive for ADD. Each name in the layer
// must be clean and lie in a real directory, and only a symlink may lead out of the destination.
func FuzzArchive(f *testing.F) {
	f.Add("5 d\n0 d/f\n1 h d/f\n2 l d\n0 l/g\n5 l\n0 /abs")
	f.Add("2 up ../..\n0 up/x\n0 up\n0 up/y")
	f.Add("0 a/../../x")
	f.Add("2 l /etc\n1 m l\n0 m/x\n0 .wh.l")
	f.Fuzz(func(t *testing.T, script string) {
		var archive, layer bytes.Buffer
		w, hasSymlink := tar.NewWriter(&archive), false
		for line := range strings.Lines(script) {
			if f := append(strings.Fields(line), ""); len(f) > 2 {
				_ = w.WriteHeader(&tar.Header{Typeflag: f[0][0], Name: f[1], Linkname: f[2]})
				hasSymlink = hasSymlink || f[0][0] == tar.TypeSymlink
			}
		}
		base := memoryTree{kinds: map[string]byte{"/": tar.TypeDir, "/etc": tar.TypeDir}}
		add := &transfer{setMode: func(*tar.Header) {}}
		_ = add.unpack(t.Context(), newDestination(base, &layer, ids.Owner{}), "/dest", &archive)
		kinds := maps.Clone(base.kinds)
		for r := tar.NewReader(&layer); ; {
			h, err := r.Next()
			if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
				return
			}
			name := "/" + h.Name
			if name != path.Clean(name) || kinds[path.Dir(name)] != tar.TypeDir || !hasSymlink && !strings.HasPrefix(name+"/", "/dest/") {
				t.Fatalf("the layer has %q after %q", name, kinds)
			}
			if kind := kinds["/"+h.Linkname]; h.Typeflag == tar.TypeLink && (kind == 0 || kind == tar.TypeDir) {
				t.Fatalf("%q is a hard link to %q, after %q", name, h.Linkname, kinds)
			}
			kinds[name] = h.Typeflag
		}
	})
}

// A walk never shows a file that .dockerignore excludes. It passes over excluded directories,
// and still finds each file that a "!" brings back.
func FuzzIgnoreFile(f *testing.F) {
	f.Add("a\n!a/b/c\n")
	f.Add("\ufeff# all\n*\n!**/c\n/b/?\n")
	f.Add("**\n![a-b]/*/c\n!./b/../c")
	files := []string{"/a/b/c", "/a/b/d", "/a/c", "/b/c", "/c"}
	all := memoryTree{kinds: map[string]byte{"/": tar.TypeDir, "/a": tar.TypeDir, "/a/b": tar.TypeDir, "/b": tar.TypeDir}}
	for _, name := range files {
		all.kinds[name] = tar.TypeReg
	}
	f.Fuzz(func(t *testing.T, text string) {
		patterns, _ := ignorefile.ReadAll(strings.NewReader(text))
		visible, err := exclude(all, "/", patterns)
		if err != nil {
			return
		}
		var got []string
		err = walk(t.Context(), visible, "/", func(name string, f *file) error {
			if !f.isDir() {
				got = append(got, name)
			}
			return nil
		})
		if err != nil {
			return
		}
		for _, name := range files {
			excluded, err := patternmatcher.MatchesOrParentMatches(name[1:], patterns)
			if err == nil && excluded == slices.Contains(got, name) {
				t.Errorf("%q shows %q, and %s is excluded: %t", patterns, got, name, excluded)
			}
		}
	})
}
