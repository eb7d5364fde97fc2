//go:build unix

package proto

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/sys/filetree"
)

func TestOpenFilesOutlastASnapshot(t *testing.T) {
	for _, version := range []int{suspendVersion, Version} {
		m, c := newMachine(t)
		c.version = version
		content := randomBytes(3 * maxPart)
		w, err := c.CreateFile(t.Context(), "f", 0o644)
		if err != nil {
			t.Fatal(err)
		}
		_, errFirst := w.Write(content[:maxPart+1])
		m.suspend(t, c)
		_, errRest := w.Write(content[maxPart+1:])
		m.suspend(t, c)
		if err := errors.Join(errFirst, errRest, w.Close()); err != nil {
			t.Fatal(err)
		}

		r, err := c.OpenFile(t.Context(), "f")
		if err != nil {
			t.Fatal(err)
		}
		got := make([]byte, len(content))
		_, errFirst = r.ReadAt(got[:10], 0)
		m.suspend(t, c)
		_, errRest = r.ReadAt(got[10:], 10)
		if err := errors.Join(errFirst, errRest, r.Close(), c.Err()); err != nil || !bytes.Equal(got, content) {
			t.Errorf("protocol %d: read other bytes, %v", version, err)
		}
	}
}

// Guests in people's bundles read and write these very bytes.
func TestTreeStreamIsPinned(t *testing.T) {
	var stream bytes.Buffer
	err := encodeTree(&stream)(&filetree.Entry{
		Path: "p", Target: "t", Mode: 0o644, Size: 9, ModTime: time.Unix(1, 2), Masked: true,
		Content: func(put func(int64, *io.LimitedReader) error) (int64, error) {
			return 9, put(3, &io.LimitedReader{R: strings.NewReader("ab"), N: 2})
		},
	})
	const want = "000001a4 0000000000000009 0000000000000001 00000002 0001 0001 01 70 74" +
		" 0000000000000003 00000002 6162 0000000000000009 00000000"
	if got := hex.EncodeToString(stream.Bytes()); err != nil || got != strings.ReplaceAll(want, " ", "") {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestHostileFiles(t *testing.T) {
	stream := func(head entryHead, name string, runs ...runHead) []byte {
		head.PathSize = max(head.PathSize, uint16(len(name)))
		data, _ := binary.Append(nil, binary.BigEndian, head)
		data = append(data, name...)
		for _, run := range runs {
			data, _ = binary.Append(data, binary.BigEndian, run)
			data = append(data, make([]byte, min(run.Size, 8))...)
		}
		return frame(kindData, string(data))
	}
	for name, answer := range map[string][]byte{
		"a long path":         stream(entryHead{PathSize: maxPath + 1}, "."),
		"a negative size":     stream(entryHead{Size: -2}, "."),
		"data past the size":  stream(entryHead{Size: 4}, ".", runHead{0, 5}, runHead{5, 0}),
		"data that goes back": stream(entryHead{Size: 4}, ".", runHead{2, 1}, runHead{0, 1}, runHead{4, 0}),
		"a length that grows": stream(entryHead{Size: 4}, ".", runHead{1 << 40, 0}),
		"a file cut short":    stream(entryHead{Size: 40}, ".", runHead{0, 40}),
		"a name cut short":    stream(entryHead{PathSize: 9}, "."),
		"a symlink":           stream(entryHead{Mode: uint32(fs.ModeSymlink)}, "."),
	} {
		c := scripted(answer, end, ok)
		c.version = Version
		if err := filetree.Write(t.Context(), t.TempDir()+"/dst", func(visit filetree.Visit) error { return c.ReadTree(t.Context(), "d", visit) }); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}

	c := scripted(ok, frame(kindData, "five!"), end, ok)
	c.version = Version
	f, err := c.OpenFile(t.Context(), "f")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.ReadAt(make([]byte, 4), 0); !errors.Is(err, ErrProtocol) {
		t.Errorf("more than was asked for: %v", err)
	}
}
