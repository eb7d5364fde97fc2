package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// FuzzLayers reads lines of "TYPE NAME [TARGET]", with an empty line between layers. Whatever
// they say, the directories on disk must stack up to the builder's picture of them, and so must
// the indexes.
func FuzzLayers(f *testing.F) {
	f.Add("5 d\n0 d/f\n2 l /d\n0 l/g\n1 h l/f\n\n0 d/.wh..wh..opq\n0 .wh.l\n0 d")
	f.Add("2 a ..\n0 a/x")
	f.Add("0 a/b/c\n2 l a/b/../..\n1 l/a a/b/c")
	f.Add("0 d/a\n0 d/s/b\n0 d/s/c\n\n0 d/s/new\n0 d/s/.wh.b\n0 d\n5 d\n5 d/s\n0 d/s/c")
	f.Add("0 d/a\n1 e/b d/a\n\n1 c d/a\n0 .wh.d\n\n0 d/x\n0 e/.wh.b\n0 .wh.e")
	// A fuzzer seldom finds scripts that unpack, so most seeds are made to.
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		f.Add(randomLayers(random))
	}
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
			if _, err := b.Begin(t.Context(), ""); err != nil || b.AddLayer(t.Context(), &buf) != nil {
				return
			}
		}
		if _, err := b.finish(t.Context(), "", Config{}, ids.Map{}); err != nil {
			return
		}
		indexed, onDisk := newTree(), map[string]uint32{}
		for _, l := range b.layers {
			indexed.sources = append(indexed.sources, l.source())
			err := walker{upper: true, visit: func(e *entry) error {
				if e.Typeflag != tar.TypeDir {
					maps.DeleteFunc(onDisk, func(name string, _ uint32) bool { return strings.HasPrefix(name, e.Name+"/") })
				}
				if onDisk[e.Name] = e.stat.Mode & unix.S_IFMT; e.Typeflag == tar.TypeChar {
					delete(onDisk, e.Name)
				}
				return nil
			}}.run(t.Context(), l.source().dir, b.m)
			if beside, _ := os.ReadDir(l.tree); err != nil || len(beside) != 3 {
				t.Fatalf("the tree's directory holds %v, %v", beside, err)
			}
		}
		err = indexed.load(t.Context())
		if want := kinds(b.root, ""); err != nil || !maps.Equal(onDisk, want) || !maps.Equal(kinds(indexed.root, ""), want) {
			t.Errorf("on disk %v, indexed %v, in memory %v, %v", onDisk, kinds(indexed.root, ""), want, err)
		}
	})
}

func randomLayers(random *rand.Rand) string {
	var script strings.Builder
	for range 30 {
		dir := ""
		for range random.IntN(3) {
			dir += string(rune('a'+random.IntN(2))) + "/"
			if random.IntN(3) == 0 {
				script.WriteString("5 " + dir + "\n")
			}
		}
		forms := []string{"0 %sf\n", "0 %sg\n", "0 %s.wh.f\n", "0 %s.wh.a\n", "0 %s.wh.b\n", "0 %s.wh..wh..opq\n", "0 %sa\n5 %[1]sa\n", "0 %sf\n\n1 h %[1]sf\n", "5 %sb\n\n"}
		fmt.Fprintf(&script, forms[random.IntN(len(forms))], dir)
	}
	return script.String()
}

func kinds(n *node, dir string) map[string]uint32 {
	all := map[string]uint32{}
	for name, c := range n.children {
		all[path.Join(dir, name)] = c.kind()
		maps.Copy(all, kinds(c.node, path.Join(dir, name)))
	}
	return all
}

func FuzzIndex(f *testing.F) {
	f.Add(encodeIndex([]record{{name: "d", attrs: plainDir}, {depth: 1, name: "f", attrs: attrs{mode: unix.S_IFREG}}, {name: "l", twin: 2, attrs: attrs{mode: unix.S_IFREG}}}))
	f.Add(encodeIndex([]record{{name: "..", attrs: plainDir}}))
	f.Add(encodeIndex([]record{{depth: 1, name: "orphan"}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		index := t.TempDir() + "/index"
		if err := os.WriteFile(index, data, 0o600); err != nil {
			t.Fatal(err)
		}
		tree := newTree(source{index: index})
		_ = tree.load(t.Context())
		for name := range kinds(tree.root, "") {
			if clean, err := cleanName(name); clean != name && !errors.Is(err, unix.ENAMETOOLONG) {
				t.Errorf("the index names %q", name)
			}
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
		for name, o := range owners {
			fmt.Fprintf(&buf, "%d %d %s\x00", o.uid, o.gid, name)
		}
		if again, err := parseOwners(buf.String()); err != nil || !maps.Equal(again, owners) {
			t.Errorf("%v became %v, %v", owners, again, err)
		}
	})
}
