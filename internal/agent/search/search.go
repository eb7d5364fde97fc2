// Package search finds files by name and lines by pattern, in a tree that a backend shows it.
//
// A search lists directories and opens files in batches, since each batch may cost a round trip
// to a sandbox. It follows no symlink beneath its start, and its results come in order of path.
package search

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// Limits of one search.
const (
	MaxContext = 20
	// MaxText is how much of a line a result holds.
	MaxText = 500
	// MaxBytes is the largest page.
	MaxBytes = 16 << 20
	// MaxCounted is how many results beyond its page a search of text goes on to count.
	MaxCounted = 10_000
	// Batch is the most that a Tree is asked for at once. One reply of a helper holds that many descriptors.
	Batch = 240
)

// Query is one search. It crosses to a microVM's guest, as does Result.
type Query struct {
	// Path is the directory or file to search.
	Path string
	// Glob chooses files by their path from Path or, if it has no slash, by their name. With a
	// leading "!" it leaves them out. An empty one chooses all.
	Glob           string
	IncludeIgnored bool

	// Pattern is a regular expression for lines. Without one, the files are not read.
	Pattern                        string
	IgnoreCase, Literal, FilesOnly bool
	Context                        int

	// Offset results are skipped, and then about Bytes of them are returned.
	Offset, Bytes int
}

// Result is a page of results.
type Result struct {
	Hits []Hit
	// Total counts the results in all pages. With Uncounted there are more.
	Total     int
	Uncounted bool
	// These count the files and directories that were passed over.
	Ignored, Unreadable, Binary int
}

// Hit is a file, a line that matches, or a line near one.
type Hit struct {
	// Path is relative to the query's, and empty if that is a file.
	Path    string
	Line    int // 0 for a file
	Content string
	// Before and After are how many bytes of the line Content leaves out.
	Before, After int
	Near          bool
}

// Tree is the files that a command may see. Its paths are absolute. The calls that take many paths
// follow no symlink, and may run at the same time.
type Tree interface {
	// Resolve returns the absolute path and the type of what a path leads to.
	Resolve(ctx context.Context, name string) (string, fs.FileMode, error)
	// List returns the entries of each directory in any order, or nil if it cannot be read.
	List(ctx context.Context, dirs []string) ([][]Entry, error)
	// Open returns each regular file, or nil if it cannot be read.
	Open(ctx context.Context, names []string) ([]File, error)
}

// Entry is a name in a directory.
type Entry struct {
	Name string
	Type fs.FileMode
}

// File is an open regular file.
type File interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Check returns the error that Run would return for the query's own faults.
func (q Query) Check() error {
	_, _, err := q.compile()
	return err
}

func (q Query) compile() (names *names, lines *matcher, err error) {
	switch {
	case q.Offset < 0:
		return nil, nil, errors.New("offset is negative; leave it out to start at the first result")
	case q.Context < 0 || q.Context > MaxContext:
		return nil, nil, fmt.Errorf("context is not between 0 and %d; read the file to see more", MaxContext)
	}
	if names, err = newNames(q.Glob); err != nil {
		return nil, nil, fmt.Errorf("the glob %.100q: %w", q.Glob, err)
	}
	if q.Pattern != "" {
		lines, err = newMatcher(q.Pattern, q.Literal, q.IgnoreCase)
	}
	return names, lines, err
}

// Run carries out a query. Ignore files above workdir count only within a repository.
func Run(ctx context.Context, tree Tree, workdir string, q Query) (Result, error) {
	names, lines, err := q.compile()
	if err != nil {
		return Result{}, err
	}
	root, kind, err := tree.Resolve(ctx, q.Path)
	if err != nil {
		return Result{}, err
	}
	w := &walker{tree: tree, names: names, useRules: !q.IncludeIgnored, root: strings.TrimSuffix(root, "/") + "/"}
	walk := func(ctx context.Context) error { return w.walk(ctx, workdir) }
	switch {
	case kind.IsRegular() && lines != nil:
		w.root = root
		walk = func(context.Context) error { return w.visit(root) }
	case lines == nil && !kind.IsDir():
		return Result{}, &fs.PathError{Op: "search", Path: q.Path, Err: syscall.ENOTDIR}
	case !kind.IsDir():
		return Result{}, &fs.PathError{Op: "search", Path: q.Path, Err: syscall.EINVAL}
	}
	p := &page{query: q, root: w.root, room: min(q.Bytes, MaxBytes)}
	if lines == nil {
		w.links = true
		w.visit = func(name string) error {
			p.addFile(name)
			return nil
		}
		err = walk(ctx)
	} else {
		err = grep(ctx, w, walk, lines, p)
	}
	if err != nil {
		return Result{}, err
	}
	p.Ignored, p.Unreadable = w.ignored, p.Unreadable+w.unreadable
	return p.Result, nil
}

// page collects the results that a query asks for, and counts the others.
type page struct {
	Result
	query Query
	root  string
	room  int  // in bytes
	full  bool // a result did not fit
	shown int
}

// next counts a result, and reports whether it may belong on the page.
func (p *page) next() bool {
	p.Total++
	return p.Total > p.query.Offset && !p.full
}

// cost is about how many bytes a hit takes in a reply.
func (p *page) cost(h Hit) int {
	n := len(p.query.Path) + len(h.Path) + 2
	if h.Line > 0 {
		n += len(h.Content) + 12
	}
	if h.Before+h.After > 0 {
		n += 60
	}
	return n
}

// add puts a result on the page, with the lines before it. The first one always fits.
func (p *page) add(hits ...Hit) {
	size := 0
	for _, h := range hits {
		size += p.cost(h)
	}
	if size > p.room && p.shown > 0 {
		p.full = true
		return
	}
	for ; size > p.room && len(hits) > 1; hits = hits[1:] {
		size -= p.cost(hits[0])
	}
	p.Hits, p.room, p.shown = append(p.Hits, hits...), p.room-size, p.shown+1
}

func (p *page) addFile(name string) {
	if p.next() {
		p.add(Hit{Path: name[len(p.root):]})
	}
}

// enough reports whether it is time to stop counting.
func (p *page) enough() bool { return p.full && p.Total-p.query.Offset-p.shown > MaxCounted }

// parent returns the directory above dir. Both end in a slash, unless there is none.
func parent(dir string) string {
	above, _ := path.Split(strings.TrimSuffix(dir, "/"))
	return above
}
