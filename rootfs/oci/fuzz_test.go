package oci

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// oneDocument serves the fuzzed bytes as every blob, and an index that names them.
type oneDocument struct{ index, blob string }

func (d oneDocument) open(name string) (io.ReadCloser, int64, error) {
	if strings.Contains(name, "..") {
		return nil, 0, fs.ErrNotExist
	}
	if name == "index.json" {
		return io.NopCloser(strings.NewReader(d.index)), int64(len(d.index)), nil
	}
	return io.NopCloser(strings.NewReader(d.blob)), int64(len(d.blob)), nil
}

func FuzzDocuments(f *testing.F) {
	blob := `{"digest":"` + digestOf(nil) + `","size":0,"platform":{"os":"linux","architecture":"amd64"}}`
	f.Add(`{"schemaVersion":2,"config":`+blob+`,"layers":[`+blob+`]}`, "")
	f.Add(`{"schemaVersion":2,"manifests":[`+blob+`]}`, "a")
	f.Add(`[{"Config":"c","RepoTags":["a:b"],"Layers":["l"]}]`, "a:b")
	f.Add(`{"os":"linux","config":{"Env":["A=1","="]},"rootfs":{"diff_ids":["`+digestOf(nil)+`"]}}`, "")
	f.Fuzz(func(t *testing.T, data, pick string) {
		platform, from := v1.Platform{OS: "linux", Architecture: "amd64"}, oneDocument{data, data}
		if r, err := resolve(t.Context(), layout{from}, []byte(data), platform); err == nil {
			for _, l := range r.layers {
				if l.digest.Hex == "" || l.size < 0 {
					t.Errorf("a layer that cannot be checked: %+v", l)
				}
			}
		}
		_, _ = layoutRecipe(t.Context(), from, pick, platform)
		_, _ = dockerRecipe(from, []byte(data), pick)
		if c, err := parseConfig([]byte(data), 1, platform); err == nil && c.RootFS.DiffIDs[0].Hex == "" {
			t.Error("a layer without a digest")
		}
	})
}

func FuzzArchiveIndex(f *testing.F) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	_ = w.WriteHeader(&tar.Header{Name: "manifest.json"})
	_ = w.WriteHeader(&tar.Header{Name: "blobs/l", Typeflag: tar.TypeSymlink, Linkname: "../blobs/l"})
	_ = w.Close()
	f.Add(buf.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		members, _ := index(t.Context(), bytes.NewReader(data))
		for name, m := range members {
			if m.offset < 0 || m.offset > int64(len(data)) {
				t.Errorf("%q lies at %d of %d", name, m.offset, len(data))
			}
			_, _, _ = (&archive{members: members}).open(name)
		}
	})
}
