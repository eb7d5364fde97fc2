package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

const (
	packSuffix = ".pack"
	fileSuffix = ".file"
)

func isData(name string) bool {
	return strings.HasSuffix(name, packSuffix) || strings.HasSuffix(name, fileSuffix)
}

// Stack is one state of a directory. The zero value is the empty one. A Stack is not safe
// for concurrent use.
type Stack struct {
	parts   []*part
	entries map[string]Entry
	blobs   map[key]place
}

type part struct {
	dir   string
	level int
}

// place is where a content lies.
type place struct {
	part   *part
	file   string
	offset int64
}

// Load reads the indexes of parts, oldest first, and checks that they make a whole state.
func Load(ctx context.Context, dirs []string) (*Stack, error) {
	s := new(Stack)
	for _, dir := range dirs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		x, err := readIndex(filepath.Join(dir, indexName))
		if err != nil {
			return nil, err
		}
		s.push(dir, x)
	}
	for name, e := range s.entries {
		if err := s.check(name, e); err != nil {
			return nil, damaged("the checkpoint", pathError(name, err))
		}
	}
	return s, nil
}

func (s *Stack) check(name string, e Entry) error {
	first := s.entries[e.Link]
	switch dir := path.Dir(name); {
	case dir != "." && !s.entries[dir].IsDir():
		return errors.New("it is in no directory")
	case !s.Has(e.State):
		return errors.New("its content is missing")
	case e.Link != "" && (!e.isFile() || !first.isFile() || first.Link != ""):
		return errors.New("it is a hard link to no file")
	}
	return nil
}

func (s *Stack) push(dir string, x *index) {
	if s.entries == nil {
		s.entries, s.blobs = make(map[string]Entry, len(x.records)), make(map[key]place, len(x.blobs))
	}
	p := &part{dir, x.level}
	s.parts = append(s.parts, p)
	for _, r := range x.records {
		if r.Exists() {
			s.entries[r.Path] = r.Entry
		} else {
			delete(s.entries, r.Path)
		}
	}
	for _, b := range x.blobs {
		s.blobs[b.key] = place{p, b.File, b.Offset}
	}
}

// Has reports whether the stack holds a file's content, at any path and of any age.
func (s *Stack) Has(file baseline.State) bool {
	_, ok := s.blobs[keyOf(file)]
	return ok || file.Size == 0
}

// Reader reads contents. It keeps the last file open, until Close.
type Reader struct {
	stack *Stack
	file  *os.File
	from  place // without an offset
}

// Reader returns a reader of the stack's contents.
func (s *Stack) Reader() *Reader { return &Reader{stack: s} }

// Close closes the last file.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close()
		r.file = nil
	}
}

// Open returns a content that the stack has. It is valid until the next call on r.
func (r *Reader) Open(ctx context.Context, file baseline.State) (io.Reader, error) {
	c, err := r.content(ctx, file)
	if c.file != nil {
		return c.file, err
	}
	return strings.NewReader(string(c.data)), err
}

// content checks a small content against its hash. Of a large one it checks only the size,
// since reading it would cost what a reflink saves.
func (r *Reader) content(ctx context.Context, file baseline.State) (c content, err error) {
	if file.Size == 0 {
		return c, nil
	}
	at, ok := r.stack.blobs[keyOf(file)]
	if !ok {
		return c, errors.New("the checkpoint lacks its content")
	}
	if from := (place{part: at.part, file: at.file}); r.file == nil || r.from != from {
		r.Close()
		if r.file, err = os.Open(filepath.Join(at.part.dir, at.file)); err != nil {
			return c, err
		}
		r.from = from
	}
	if strings.HasSuffix(at.file, fileSuffix) {
		if size, err := r.file.Seek(0, io.SeekEnd); err != nil || size != file.Size {
			return c, damaged(r.file.Name(), fmt.Errorf("it should have %d bytes", file.Size))
		}
		_, err = r.file.Seek(0, io.SeekStart)
		return content{file: r.file}, err
	}
	c.data = make([]byte, min(file.Size, maxSmall))
	if _, err := r.file.ReadAt(c.data, at.offset); err != nil {
		return c, damaged(r.file.Name(), err)
	}
	hash, err := c.hash(ctx, file.Size)
	if err == nil && (hash != file.Hash || file.Size > maxSmall) {
		err = damaged(r.file.Name(), errors.New("a checksum does not match"))
	}
	return c, err
}

// mergeAt is how many parts of one level are merged into one of the next. A stack of n
// states then has about mergeAt × log(n) parts, and each record is rewritten log(n) times.
const mergeAt = 16

// Mergeable returns how many of the newest parts are due to be merged, or 0. The first part
// never is, so the contents that a session began with stay for merges of text.
func (s *Stack) Mergeable() int {
	first := len(s.parts) - mergeAt
	if first < 1 || s.parts[first].level != s.parts[len(s.parts)-1].level {
		return 0
	}
	return mergeAt
}

// Merge fills an empty directory with one part that can replace the newest count of them.
// Contents are shared as hard links, and those that the state no longer has are dropped.
// The stack changes only when the caller calls replace.
func (s *Stack) Merge(ctx context.Context, dir string, count int) (replace func(), err error) {
	old := s.parts[len(s.parts)-count:]
	used := make(map[key]bool, len(s.entries))
	for _, e := range s.entries {
		used[keyOf(e.State)] = true
	}
	merged := &index{level: old[0].level + 1}
	paths, shared := map[string]bool{}, map[string]bool{}
	for _, p := range old {
		x, err := readIndex(filepath.Join(p.dir, indexName))
		if err != nil {
			return nil, err
		}
		for _, r := range x.records {
			paths[r.Path] = true
		}
		for _, b := range x.blobs {
			if !used[b.key] {
				continue
			}
			merged.blobs = append(merged.blobs, b)
			if !shared[b.File] {
				if err := share(ctx, dir, p.dir, b.File); err != nil {
					return nil, err
				}
				shared[b.File] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		merged.records = append(merged.records, record{Path: name, Entry: s.entries[name]})
	}
	return func() {
		maps.DeleteFunc(s.blobs, func(_ key, at place) bool { return slices.Contains(old, at.part) })
		s.parts = s.parts[:len(s.parts)-count]
		s.push(dir, merged)
	}, merged.write(filepath.Join(dir, indexName))
}

// share gives dst a file of src, as a hard link if it can.
func share(ctx context.Context, dst, src, name string) error {
	if err := os.Link(filepath.Join(src, name), filepath.Join(dst, name)); err == nil {
		return nil
	}
	return copyFile(ctx, dst, src, name)
}
