package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"maps"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// FuzzLayers reads lines of "TYPE NAME [TARGET]", with an empty line between
// layers. Whatever they say, the disk must match the builder's picture of it,
// and nothing may appear beside the root.
func FuzzLayers(f *testing.F) {
	f.Add("5 d\n0 d/f\n2 l /d\n0 l/g\n1 h l/f\n\n0 d/.wh..wh..opq\n0 .wh.l\n0 d")
	f.Add("2 a ..\n0 a/x")
	f.Add("0 a/b/c\n2 l a/b/../..\n1 l/a a/b/c")
	f.Fuzz(func(t *testing.T, script string) {
		b, err := NewBuilder(t.TempDir(), Limits{Entries: 200})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		for layer := range strings.SplitSeq(script, "\n\n") {
			var buf bytes.Buffer
			w := tar.NewWriter(&buf)
			for line := range strings.Lines(layer) {
				if f := append(strings.Fields(line), ""); len(f) > 2 {
					_ = w.WriteHeader(&tar.Header{Typeflag: f[0][0], Name: f[1], Linkname: f[2]})
				}
			}
			if b.AddLayer(t.Context(), &buf) != nil {
				break
			}
		}
		want, got := map[string]uint32{}, map[string]uint32{}
		var list func(dir string, n *node)
		list = func(dir string, n *node) {
			for name, c := range n.children {
				want[path.Join(dir, name)] = c.mode & unix.S_IFMT
				list(path.Join(dir, name), c.node)
			}
		}
		want[treeName] = unix.S_IFDIR
		list(treeName, b.root)
		err = walker{visit: func(e *entry) error {
			got[e.Name] = e.stat.Mode & unix.S_IFMT
			return nil
		}}.run(t.Context(), b.dir(), ids.Map{})
		if beside, _ := os.ReadDir(b.work); err != nil || len(beside) != 1 || !maps.Equal(got, want) {
			t.Errorf("on disk %v, in memory %v, %v", got, want, err)
		}
	})
}

func FuzzOwners(f *testing.F) {
	f.Add("1 2 a b\x003 4 c\x00")
	f.Fuzz(func(t *testing.T, data string) {
		owners, err := parseOwners(data)
		if err != nil {
			return
		}
		var buf bytes.Buffer
		w := bufio.NewWriter(&buf)
		for name, o := range owners {
			writeOwner(w, name, o)
		}
		w.Flush()
		if again, err := parseOwners(buf.String()); err != nil || !maps.Equal(again, owners) {
			t.Errorf("%v became %v, %v", owners, again, err)
		}
	})
}
