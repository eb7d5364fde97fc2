package snapshot

import (
	"os"
	"path"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// An index that loads names nothing outside its directory and its part, leads through no
// symlink, and reads the same once it is written again.
func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	name := filepath.Join(dir, indexName)
	file := baseline.State{Mode: baseline.TypeFile | 0o644, Size: 1}
	for _, parent := range []uint32{baseline.TypeDir, baseline.TypeLink} {
		x := index{
			records: []record{
				{Path: "d", Entry: Entry{State: baseline.State{Mode: parent}}},
				{Path: "d/\xff", Entry: Entry{State: file}},
				{Path: "twin", Entry: Entry{State: file, Link: "d/\xff"}, Stamp: new(baseline.Stamp)},
			},
			blobs: []blob{{key: keyOf(file), File: "a" + packSuffix}},
		}
		if err := x.write(name); err != nil {
			f.Fatal(err)
		}
		data, _ := os.ReadFile(name)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		s, err := Load(t.Context(), []string{dir})
		if err != nil {
			return
		}
		for at, e := range s.entries {
			if !filepath.IsLocal(at) || e.Link != "" && !s.entries[e.Link].isFile() {
				t.Fatalf("%q is %+v", at, e)
			}
			for above := path.Dir(at); above != "."; above = path.Dir(above) {
				if !s.entries[above].IsDir() {
					t.Errorf("%q is beneath %+v", at, s.entries[above])
				}
			}
		}
		for _, p := range s.blobs {
			if filepath.Dir(filepath.Join(dir, p.file)) != dir || p.offset < 0 {
				t.Errorf("a content lies at %d in %q", p.offset, p.file)
			}
		}
		x, _ := readIndex(name)
		if err := x.write(name); err != nil {
			t.Fatal(err)
		}
		if again, err := readIndex(name); err != nil || !reflect.DeepEqual(again, x) {
			t.Errorf("%+v became %+v, %v", x, again, err)
		}
	})
}
