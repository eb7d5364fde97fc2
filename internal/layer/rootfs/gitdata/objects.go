package gitdata

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

// ErrMissing says that a set of objects lacks the one asked for.
var ErrMissing = errors.New("it is missing")

// Pack is a pack with its index.
type Pack struct{ Index, Data io.ReaderAt }

// Objects reads objects of every kind. It keeps its packs open, so unlike [Store.Blob] it
// suits many look-ups.
type Objects struct {
	Store *Store // the format and the limits
	Packs []Pack
	// Loose opens a loose object by its path in an objects directory, or returns nil.
	Loose func(name string) io.ReadCloser

	opened []*os.File
}

// Objects opens the store's directory and its alternates.
func (s *Store) Objects() *Objects {
	o := &Objects{Store: s}
	dirs := []string{s.Dir}
	for i := 0; i < len(dirs); i++ {
		for _, name := range s.packs(dirs[i]) {
			index, okIndex := s.open(name + ".idx")
			data, okData := s.open(name + ".pack")
			o.opened = append(o.opened, index, data)
			if okIndex && okData {
				o.Packs = append(o.Packs, Pack{index, data})
			}
		}
		dirs = append(dirs, s.alternates(dirs[i])...)
		dirs = dirs[:min(len(dirs), maxDirectories)]
	}
	o.Loose = func(name string) io.ReadCloser {
		for _, dir := range dirs {
			if f, err := s.Open(dir + "/" + name); err == nil {
				return f
			}
		}
		return nil
	}
	return o
}

// Close closes the files that [Store.Objects] opened.
func (o *Objects) Close() {
	for _, f := range o.opened {
		_ = f.Close() // a nil one only returns an error
	}
}

// Path is where a loose object lies in an objects directory.
func (id ID) Path() string { return id.String()[:2] + "/" + id.String()[2:] }

func (o *Objects) find(id ID) (pack Pack, offset int64, ok bool) {
	const searchCost = 64
	for _, pack := range o.Packs {
		if !o.Store.Budget.Spend(searchCost) {
			break
		}
		if offset, ok := findInPack(pack.Index, []byte(id)); ok {
			return pack, offset, true
		}
	}
	return Pack{}, 0, false
}

// Kind returns the kind that an object claims, or 0 if it is missing. It checks no hash.
func (o *Objects) Kind(id ID) (kind Kind) {
	var ok bool
	if pack, offset, packed := o.find(id); packed {
		kind, ok = o.Store.packedKind(pack.Index, pack.Data, offset)
	} else if f := o.Loose(id.Path()); f != nil {
		defer f.Close()
		kind, _, _, ok = o.Store.looseHeader(f)
	}
	if !ok {
		return 0
	}
	return kind
}

// Read returns the object that has this id, if it has at most limit bytes.
func (o *Objects) Read(id ID, limit uint64) (object Object, err error) {
	s := *o.Store
	s.MaxSize = min(limit, math.MaxInt32)
	var ok bool
	if pack, offset, packed := o.find(id); packed {
		object, ok = s.unpack(pack.Index, pack.Data, offset)
	} else if f := o.Loose(id.Path()); f != nil {
		defer f.Close()
		object, ok = s.readLoose(f)
	} else {
		return Object{}, ErrMissing
	}
	switch {
	case !ok:
		return Object{}, fmt.Errorf("it is damaged, or over the limit of %d MiB", limit>>20)
	case s.Format.IDOf(object) != id:
		return Object{}, errors.New("its content has another id")
	}
	return object, nil
}

func (s *Store) readLoose(file io.Reader) (Object, bool) {
	kind, size, rest, ok := s.looseHeader(file)
	if !ok {
		return Object{}, false
	}
	content, ok := s.read(rest, size)
	return Object{kind, content}, ok
}
