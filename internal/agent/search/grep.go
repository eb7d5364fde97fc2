package search

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const (
	// smallFile is the size up to which a file is read in one call.
	smallFile = 256 << 10
	// maxLine is the length of the pieces in which a longer line is searched. Pieces overlap, so
	// that only a match of over overlap bytes can be missed.
	maxLine = 4 << 20
	overlap = 4 << 10
)

var bom = []byte("\ufeff")

// errEnough stops a walk whose page is full.
var errEnough = errors.New("enough results")

// batch is files on their way through a search. One goroutine opens them and closes those that
// cannot match, while others do so for other batches. The rest are then searched in order.
type batch struct {
	names []string
	done  chan struct{} // closed once the fields below are set

	files              []File // nil where there is nothing more to do
	unreadable, binary int
	err                error
}

func (b *batch) close() {
	<-b.done
	for _, f := range b.files {
		if f != nil {
			_ = f.Close()
		}
	}
	b.files = nil
}

// grepper is one search of text.
type grepper struct {
	tree     Tree
	page     *page
	scanners sync.Pool
	pending  []*batch // oldest first
	width    int      // how many batches may be pending
}

func grep(ctx context.Context, w *walker, walk func(context.Context) error, m *matcher, p *page) error {
	ctx, cancel := context.WithCancel(ctx)
	g := &grepper{tree: w.tree, page: p, width: min(runtime.GOMAXPROCS(0)+1, 4)}
	g.scanners.New = func() any { return &scanner{finder: finder{matcher: m}, buf: make([]byte, smallFile)} }
	defer func() {
		cancel()
		for _, b := range g.pending {
			b.close()
		}
	}()
	var names []string
	w.visit = func(name string) error {
		if names = append(names, name); len(names) < Batch {
			return nil
		}
		g.start(ctx, names)
		names = make([]string, 0, Batch)
		return g.finish(ctx, g.width-1)
	}
	w.tree = &yielding{w.tree, g}
	err := walk(ctx)
	if err == nil {
		g.start(ctx, names)
		err = g.finish(ctx, 0)
	}
	if errors.Is(err, errEnough) {
		p.Uncounted, err = true, nil
	}
	return err
}

// yielding is the tree as the walk uses it. If the pending batches have taken all descriptors, it
// finishes them and tries again.
type yielding struct {
	Tree
	g *grepper
}

func (y *yielding) List(ctx context.Context, dirs []string) ([][]Entry, error) {
	return again(ctx, y.g, func() ([][]Entry, error) { return y.Tree.List(ctx, dirs) })
}

func (y *yielding) Open(ctx context.Context, names []string) ([]File, error) {
	return again(ctx, y.g, func() ([]File, error) { return y.Tree.Open(ctx, names) })
}

func again[T any](ctx context.Context, g *grepper, call func() (T, error)) (T, error) {
	result, err := call()
	if !shortage.Is(err) {
		return result, err
	}
	if err := g.finish(ctx, 0); err != nil {
		return result, err
	}
	return call()
}

func (g *grepper) start(ctx context.Context, names []string) {
	b := &batch{names: names, done: make(chan struct{})}
	g.pending = append(g.pending, b)
	go g.sift(ctx, b)
}

func (g *grepper) sift(ctx context.Context, b *batch) {
	defer close(b.done)
	if len(b.names) == 0 {
		return
	}
	if b.files, b.err = g.tree.Open(ctx, b.names); b.err != nil {
		return
	}
	s := g.scanners.Get().(*scanner)
	defer g.scanners.Put(s)
	for i, f := range b.files {
		if f == nil {
			b.unreadable++
			continue
		}
		if f.Size() > smallFile {
			continue
		}
		n, err := f.ReadAt(s.buf[:f.Size()], 0)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			b.unreadable++
		case bytes.IndexByte(s.buf[:n], 0) >= 0:
			b.binary++
		default:
			s.reset(bytes.TrimPrefix(s.buf[:n], bom))
			if start, _ := s.next(ctx, 0); start >= 0 {
				continue
			}
		}
		_ = f.Close()
		b.files[i] = nil
	}
}

// finish searches the oldest batches, until only keep of them are pending.
func (g *grepper) finish(ctx context.Context, keep int) error {
	for len(g.pending) > keep {
		b := g.pending[0]
		<-b.done
		if shortage.Is(b.err) {
			return g.finishSingly(ctx)
		}
		g.pending = g.pending[1:]
		if err := g.search(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// finishSingly starts the pending batches again with one file open at a time.
func (g *grepper) finishSingly(ctx context.Context) error {
	var names []string
	for _, b := range g.pending {
		b.close()
		names = append(names, b.names...)
	}
	g.pending, g.width = nil, 1
	for one := range slices.Chunk(names, 1) {
		b := &batch{names: one, done: make(chan struct{})}
		g.sift(ctx, b)
		if err := g.search(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (g *grepper) search(ctx context.Context, b *batch) error {
	defer b.close()
	if b.err != nil {
		return b.err
	}
	p := g.page
	p.Unreadable, p.Binary = p.Unreadable+b.unreadable, p.Binary+b.binary
	s := g.scanners.Get().(*scanner)
	defer g.scanners.Put(s)
	for i, f := range b.files {
		if f != nil {
			if err := s.scan(ctx, f, b.names[i], p); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// scanner searches one file at a time, in bounded memory.
type scanner struct {
	finder
	buf []byte

	page   *page
	name   string
	line   int   // the number of the next line
	recent []Hit // the lines before it that are not on the page, as far as the context reaches
	after  int   // how many more lines are context of the last match
	// matched is the number of the last line that matched, which may have further pieces.
	matched int
}

func (s *scanner) scan(ctx context.Context, f File, name string, p *page) error {
	s.page, s.name, s.line, s.recent, s.after, s.matched = p, name, 1, nil, 0, 0
	// A file that grows meanwhile is searched as far as it went when it was opened.
	for offset, size := int64(0), f.Size(); offset < size; {
		want := min(int64(len(s.buf)), size-offset)
		n, err := f.ReadAt(s.buf[:want], offset)
		text, last := s.buf[:n], offset+want == size || int64(n) < want
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && !errors.Is(err, io.EOF):
			p.Unreadable++
			return nil
		case bytes.IndexByte(text, 0) >= 0:
			p.Binary++
			return nil
		}
		advance := bytes.LastIndexByte(text, '\n') + 1
		switch {
		case last:
			advance, size = n, offset
		case advance > 0:
			text = text[:advance]
		case len(s.buf) < maxLine:
			s.buf = make([]byte, maxLine)
			continue
		default:
			advance = n - overlap
		}
		if offset == 0 {
			text = bytes.TrimPrefix(text, bom)
		}
		s.scanText(ctx, text)
		if p.enough() {
			return errEnough
		}
		if p.query.FilesOnly && s.matched > 0 {
			return nil
		}
		offset += int64(advance)
	}
	return nil
}

func (s *scanner) scanText(ctx context.Context, text []byte) {
	s.reset(text)
	p := s.page
	for from := 0; from < len(text) && !p.enough() && ctx.Err() == nil; {
		start, end := s.next(ctx, from)
		switch {
		case start < 0:
			s.pass(text[from:])
			return
		case p.query.FilesOnly:
			s.matched = s.line
			p.addFile(s.name)
			return
		}
		s.pass(text[from:start])
		if s.matched != s.line {
			s.after = 0
			if p.next() {
				line, around := chomp(text[start:end]), 0
				if len(line) > MaxText {
					around = s.index(ctx, line)
				}
				if p.add(append(s.recent, s.hit(line, around, false))...); !p.full {
					s.after = p.query.Context
				}
			}
			s.recent, s.matched = nil, s.line
		}
		s.line += bytes.Count(text[end-1:end], []byte("\n"))
		from = end
	}
}

// pass moves over lines that do not match, and keeps those that are context.
func (s *scanner) pass(text []byte) {
	p := s.page
	if p.full || p.query.FilesOnly {
		s.line += bytes.Count(text, []byte("\n"))
		return
	}
	near := func() {
		end := lineEnd(text, 0)
		h := s.hit(chomp(text[:end]), 0, true)
		switch {
		case s.line == s.matched, len(s.recent) > 0 && s.recent[len(s.recent)-1].Line == s.line, text[end-1] != '\n' && end >= maxLine-len(bom):
			// A line in pieces is shown once.
		case s.after > 0 && p.cost(h) <= p.room:
			p.Hits, p.room, s.after = append(p.Hits, h), p.room-p.cost(h), s.after-1
		default:
			s.recent, s.after = append(s.recent, h), 0
			s.recent = s.recent[max(0, len(s.recent)-p.query.Context):]
		}
		s.line += bytes.Count(text[end-1:end], []byte("\n"))
		text = text[end:]
	}
	for s.after > 0 && len(text) > 0 {
		near()
	}
	skip := len(text)
	for range p.query.Context {
		skip = bytes.LastIndexByte(text[:max(0, skip-1)], '\n') + 1
	}
	s.line += bytes.Count(text[:skip], []byte("\n"))
	for text = text[skip:]; len(text) > 0; {
		near()
	}
}

// hit returns the present line, or of a long one the part around a byte.
func (s *scanner) hit(line []byte, around int, near bool) Hit {
	from := max(0, min(around-MaxText/4, len(line)-MaxText))
	to := min(len(line), from+MaxText)
	for range utf8.UTFMax - 1 {
		if from > 0 && !utf8.RuneStart(line[from]) {
			from++
		}
		if to < len(line) && !utf8.RuneStart(line[to]) {
			to--
		}
	}
	return Hit{Path: s.name[len(s.page.root):], Line: s.line, Content: string(line[from:to]), Before: from, After: len(line) - to, Near: near}
}
