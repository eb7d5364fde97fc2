package image

import (
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// maxIndex bounds an index. Half of it is enough for the names of the most entries.
const maxIndex = 1 << 30

var errBadIndex = errors.New("a layer's index is damaged")

// attrs is what an image says of a file. The file on disk may have other ids.
type attrs struct {
	mode uint32 // with the type; a character device is a whiteout
	ownerIDs
	mtime  int64 // in nanoseconds
	size   int64
	target string // of a symlink
	xattrs []owner.Xattr
}

func (a *attrs) kind() uint32 { return a.mode & unix.S_IFMT }

// record is one entry of a layer. An index lists each directory before what it holds.
type record struct {
	depth int // 0 in the root
	name  string
	// twin is 0, or for a hard link, 1 more than the position of the file's first record.
	twin int
	attrs
}

// encodeIndex writes numbers as varints, and each string after its length.
func encodeIndex(records []record) (data []byte) {
	text := func(s string) { data = append(binary.AppendUvarint(data, uint64(len(s))), s...) }
	for i := range records {
		r := &records[i]
		for _, n := range [...]int64{int64(r.depth), int64(r.twin), int64(r.mode), int64(r.uid), int64(r.gid), r.mtime, r.size, int64(len(r.xattrs))} {
			data = binary.AppendUvarint(data, uint64(n))
		}
		text(r.name)
		text(r.target)
		for _, x := range r.xattrs {
			text(x.Name)
			text(string(x.Value))
		}
	}
	return data
}

type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) number(most int64) int64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || most < 0 || n > uint64(most) {
		d.bad = true
		return 0
	}
	d.rest = d.rest[size:]
	return int64(n)
}

func (d *decoder) text() string {
	size := d.number(maxIndex)
	if size > int64(len(d.rest)) {
		d.bad = true
		return ""
	}
	s := string(d.rest[:size])
	d.rest = d.rest[size:]
	return s
}

// decodeIndex visits each record. A saved image may lie where commands can write, so it checks
// that each has a plain name, and a directory for its parent.
func decodeIndex(data []byte, visit func(position int, r *record) error) error {
	const id, wide = 1<<32 - 1, 1<<63 - 1
	d, deepest := decoder{rest: data}, int64(0)
	var r record
	for position := 0; len(d.rest) > 0; position++ {
		r = record{depth: int(d.number(min(deepest, owner.MaxDepth))), twin: int(d.number(int64(position)))}
		r.mode, r.uid, r.gid = uint32(d.number(id)), uint32(d.number(id)), uint32(d.number(id))
		r.mtime, r.size = d.number(wide), d.number(wide)
		count := d.number(int64(len(d.rest)))
		r.name, r.target = d.text(), d.text()
		for ; count > 0 && !d.bad; count-- {
			r.xattrs = append(r.xattrs, owner.Xattr{Name: d.text(), Value: []byte(d.text())})
		}
		if d.bad || r.name == "" || r.name == "." || r.name == ".." || strings.ContainsAny(r.name, "/\x00") {
			return errBadIndex
		}
		if deepest = int64(r.depth); r.kind() == unix.S_IFDIR {
			deepest++
		}
		if err := visit(position, &r); err != nil {
			return err
		}
	}
	return nil
}

// trail turns the records of an index, in their order, into paths.
type trail []string

func (t *trail) path(r *record) string {
	*t = append((*t)[:r.depth], r.name)
	return strings.Join(*t, "/")
}
