package changes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

func TestExportThenImport(t *testing.T) {
	before := files{"edit": "1", "d/f": "1", "lost": "1"}
	guest := overlay(t, before, files{"edit": "2", "d": whiteout, "n/l": link + "x", "lost": "2"})
	var stream bytes.Buffer
	it.Must(t, guest.scan().Export(t.Context(), &stream))
	whole := slices.Clone(stream.Bytes())
	stream.WriteString("next")

	host := overlay(t, before, nil)
	put(t, host.Lower, files{"d/.env": "secret"})
	host.Hidden = []string{"d/.env"}
	it.Must(t, os.Remove(host.Lower+"/lost"))
	set, err := Import(t.Context(), &stream, host.Source)
	if it.Must(t, err); stream.String() != "next" {
		t.Errorf("left %q unread", &stream)
	}
	conflicts(t, set.Apply(t.Context(), Options{}), "lost")
	it.Must(t, set.Apply(t.Context(), Options{Only: []string{"edit", "d", "n"}}))
	holds(t, host.Lower, files{"edit": "2", "d/.env": "secret", "n/l": link + "x"})

	for n := range len(whole) {
		if _, err := Import(t.Context(), bytes.NewReader(whole[:n]), host.Source); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("cut at %d: %v", n, err)
		}
	}
}

func TestExportWithoutIgnoredFiles(t *testing.T) {
	before := files{".gitignore": "*.o\n", "d/f": "1", "d/f.o": "1", "old.o": "1"}
	guest, host := overlay(t, before, files{"d": whiteout, "new.o": "unsent", "old.o": "unsent", "edit": "2"}), overlay(t, before, nil)
	guest.SkipIgnored, host.SkipIgnored = true, true
	var stream bytes.Buffer
	it.Must(t, guest.scan().Export(t.Context(), &stream))
	if strings.Contains(stream.String(), "unsent") {
		t.Error("an ignored file was sent")
	}
	set, err := Import(t.Context(), &stream, host.Source)
	it.Must(t, err)
	it.Must(t, set.Apply(t.Context(), Options{}))
	holds(t, host.Lower, files{".gitignore": "*.o\n", "d/f.o": "1", "old.o": "1", "edit": "2"})
}

type claim struct {
	path    string
	mode    uint32
	content string
	size    int64 // if not the content's
}

func forge(claims ...claim) []byte {
	stream := binary.BigEndian.AppendUint32([]byte(streamMagic), uint32(len(claims)))
	for _, c := range claims {
		stream, _ = binary.Append(stream, binary.BigEndian, record{PathLen: uint16(len(c.path)), Mode: c.mode, Size: c.size + int64(len(c.content))})
		stream = append(stream, c.path+c.content...)
	}
	return stream
}

func TestImportRefuses(t *testing.T) {
	const file = typeFile | 0o644
	host := overlay(t, nil, nil)
	for _, c := range []struct {
		words  string
		stream []byte
	}{
		{"unknown format", []byte("sandbox-changes 3\n\x00\x00\x00\x00")},
		{"over the limit", []byte(streamMagic + "\xff\xff\xff\xff")},
		{"clean relative", forge(claim{path: "../x", mode: file})},
		{"clean relative", forge(claim{path: "/x", mode: file})},
		{"clean relative", forge(claim{path: ".", mode: file})},
		{"clean relative", forge(claim{path: "a\x00b", mode: file})},
		{"out of order", forge(claim{path: "a", mode: file}, claim{path: "a", mode: file})},
		{"bad mode", forge(claim{path: "a", mode: 0o020666})},
		{"bad size", forge(claim{path: "a", mode: file, size: -1})},
		{"bad symlink", forge(claim{path: "a", mode: typeLink, content: "\x00"})},
		{"over the limit", forge(claim{path: "a", mode: file, size: MaxBytes + 1})},
		{"not a directory", forge(claim{path: "a", mode: typeLink, content: "/etc"}, claim{path: "a/b"}, claim{path: "a/c", mode: file})},
	} {
		if _, err := Import(t.Context(), bytes.NewReader(c.stream), host.Source); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%q: got %v, want %q", c.stream, err, c.words)
		}
	}
}

// Whatever a guest says, nothing outside the directory is shown or written.
func FuzzImport(f *testing.F) {
	f.Add(forge(claim{path: "out/f", mode: typeFile | 0o644, content: "x"}))
	f.Add(forge(claim{path: "l", mode: typeLink, content: ".."}, claim{path: "n", mode: typeDir | 0o755}, claim{path: "n/f", mode: typeFile | 0o4755, content: "x"}))
	f.Add(forge(claim{path: "d"}, claim{path: "d/f"}, claim{path: "out/f"}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const secret = "never to be shown"
		top := it.TempDir(t)
		put(t, top, files{"outside/f": secret, "work/out": link + "../outside", "work/d/f": "1"})
		set, err := Import(t.Context(), bytes.NewReader(stream), Source{Lower: top + "/work", Target: top + "/work"})
		if err != nil {
			return
		}
		defer set.Close()
		var patch strings.Builder
		if err := set.Diff(&patch, Options{}); err != nil || strings.Contains(patch.String(), secret) && !bytes.Contains(stream, []byte(secret)) {
			t.Errorf("%v\n%s", err, &patch)
		}
		_ = set.Apply(t.Context(), Options{Into: new(top + "/work")})
		if beside, _ := os.ReadDir(top); len(beside) != 2 {
			t.Errorf("wrote beside the directory: %v", beside)
		}
		holds(t, top+"/outside", files{"f": secret})
	})
}
