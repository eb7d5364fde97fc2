package checkpoint

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// A manifest reads back as it was written, and opens nothing but a part of its store. The
// target computes the checksum, which a fuzzer could never guess.
func FuzzManifest(f *testing.F) {
	version1, err := os.ReadFile(filepath.Join("testdata", "version1.json"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(version1, "AAAAAAAAAA")
	f.Add([]byte(`{"version":1,"origin":{"workspace":"/\\xff\\\""},"shared":true}`), "../parts/.")
	f.Add([]byte(`{"version":1}`), "AAAAAAAAAA")
	dir := f.TempDir()
	name, part := filepath.Join(dir, checkpointFile), filepath.Join(dir, partsDir, "AAAAAAAAAA")
	if err := os.MkdirAll(part, 0o700); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte, id string) {
		var m manifest
		if json.Unmarshal(data, &m) != nil || m.Version > formatVersion {
			return
		}
		m.Sum = m.sum()
		data, _ = json.Marshal(m)
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := readManifest(name)
		if err != nil || got.Origin.Workspace != m.Origin.Workspace || got.Origin.Image != m.Origin.Image {
			t.Fatalf("%s was read as %+v, %v", data, got, err)
		}
		if got.Parts == nil {
			got.Parts = map[Role][]string{Layers: {id}}
		}
		c, err := newStore(dir, got.Origin.IDs, false, nil).load(got)
		if err != nil {
			return
		}
		defer c.Close()
		for _, parts := range c.all() {
			for _, p := range parts {
				if p.Dir != part || p.id != filepath.Base(part) {
					t.Errorf("the part %q was opened at %s", p.id, p.Dir)
				}
			}
		}
	})
}
