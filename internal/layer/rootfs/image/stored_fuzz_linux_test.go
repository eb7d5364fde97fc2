package image

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// A manifest that is read has a bounded list of layers, whose ids lead to nothing in a store but a layer.
func FuzzManifest(f *testing.F) {
	id := sumOf("")
	f.Add([]byte(`{"version":1,"ids":{"kind":1},"config":{"Env":["A=b"]}}`))
	f.Add([]byte(`{"version":2,"in_store":true,"layers":[{"id":"` + id + `"},{"id":".."},{"id":"x/../` + id + `"}]}`))
	store := &Store{dir: f.TempDir()}
	stored := store.path(layersName, id)
	if err := os.MkdirAll(stored, 0o700); err != nil {
		f.Fatal(err)
	}
	for _, dir := range []string{stored, filepath.Dir(stored), store.dir} {
		if err := writeJSON(filepath.Join(dir, layerInfoName), layerInfo{}); err != nil {
			f.Fatal(err)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(filepath.Join(store.dir, manifestName), data, 0o600); err != nil {
			t.Fatal(err)
		}
		m, err := readManifest(store.dir)
		if err != nil {
			return
		}
		if len(m.Layers) > MaxLayers || m.Version != 1 && (m.Version != formatVersion || len(m.Layers) == 0) {
			t.Errorf("version %d has %d layers", m.Version, len(m.Layers))
		}
		for _, info := range m.Layers {
			if _, err := store.readLayer(info.ID); (err == nil) != (info.ID == id) {
				t.Errorf("the layer %q: %v", info.ID, err)
			}
		}
	})
}

// A text ACL becomes entries of the kernel's form, in its order, with an id only where one belongs.
func FuzzTextACL(f *testing.F) {
	f.Add("user::rwx,group::r-x,other::---,mask::rwx,user:me:rw-,group:7:r--")
	f.Add("user:gone:r--:12\ngroup:root:-w- #effective:---\nuser:gone:r\nmask:me:x")
	db := ids.Database{Passwd: []byte("me:x:5:6::/:/bin/sh\n"), Group: []byte("us:x:6:\n")}
	f.Fuzz(func(t *testing.T, text string) {
		value, count := parseACL(text, func(kind, name string) int64 { return accountID(db, kind == "group", name) })
		if len(value) != 4+8*count || count > strings.Count(text, ",")+strings.Count(text, "\n")+1 {
			t.Fatalf("%d entries in %d bytes", count, len(value))
		}
		var last uint64
		for entry := range slices.Chunk(value[4:], 8) {
			tag, rights, id := binary.LittleEndian.Uint16(entry), binary.LittleEndian.Uint16(entry[2:]), binary.LittleEndian.Uint32(entry[4:])
			named, order := tag == 2 || tag == 8, uint64(tag)<<32|uint64(id)
			if !slices.Contains([]uint16{1, 2, 4, 8, 0x10, 0x20}, tag) || rights > 7 || named == (id == math.MaxUint32) || order < last {
				t.Errorf("the entry %x in %x", entry, value)
			}
			last = order
		}
	})
}
