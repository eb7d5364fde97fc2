package native

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/filetree"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const (
	// batchSize is how many entries one child of the helper opens. Growing a table of more than
	// 64 descriptors makes a process with threads wait for milliseconds.
	batchSize = 32
	// smallFile is the largest file that waits in memory for the rest of its batch.
	smallFile = 128 << 10
)

// treeWriter has a child of the helper create entries in batches, and then fills the files
// through the descriptors that it returns. It gathers one batch while the child creates another.
type treeWriter struct {
	s          *session
	top        string
	topDir     fs.FileInfo
	next, sent *batch
	reply      awaited // for sent; nil once that is finished
	files      fileChecker
}

type batch struct {
	entries []filetree.Entry // with their whole paths
	data    bytes.Buffer     // the content of the small files
}

func (s *session) WriteTree(ctx context.Context, name string, tree filetree.Tree) error {
	defer s.record()
	w := &treeWriter{s: s, top: name, next: new(batch), sent: new(batch), files: fileChecker{}}
	err := tree(func(e *filetree.Entry) error { return w.add(ctx, *e) })
	if err == nil {
		err = w.send(ctx)
	}
	return cmp.Or(err, w.finish(ctx))
}

func (w *treeWriter) add(ctx context.Context, e filetree.Entry) (err error) {
	switch {
	case e.Path == "." && e.Mode.IsDir():
		return w.begin(ctx, &e)
	case e.Path == ".":
		e.Path = w.top
		if parent := parentOf(w.top); parent != "" {
			err = w.s.MkdirAll(ctx, parent, 0o777)
		}
	case e.Local != nil && os.SameFile(e.Local, w.topDir):
		err = &fs.PathError{Op: "copy", Path: w.top, Err: filetree.ErrIntoItself}
	default:
		e.Path = w.top + "/" + e.Path
	}
	large := e.Size > smallFile || e.Size == filetree.Unknown
	if err == nil && e.Content != nil && !large {
		e.Content, err = w.next.keep(e.Content)
	}
	if err != nil {
		return err
	}
	if w.next.entries = append(w.next.entries, e); large || len(w.next.entries) == batchSize {
		err = w.send(ctx)
	}
	if err == nil && large {
		err = w.finish(ctx)
	}
	return err
}

func (w *treeWriter) begin(ctx context.Context, e *filetree.Entry) (err error) {
	w.top = path.Clean(w.top)
	if err := w.s.MkdirAll(ctx, w.top, e.Mode.Perm()|0o700); err != nil {
		return err
	}
	dir, info, err := w.s.open(ctx, "copy", w.top, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	w.topDir = info
	if e.Local != nil && os.SameFile(e.Local, info) { // each file would be emptied before it is read
		err = &fs.PathError{Op: "copy", Path: w.top, Err: filetree.ErrIntoItself}
	}
	return cmp.Or(err, dir.Close())
}

// keep reads a small file, which its tree is about to close.
func (b *batch) keep(content filetree.Content) (filetree.Content, error) {
	start := b.data.Len()
	length, err := content(func(offset int64, data *io.LimitedReader) error {
		b.data.Write(make([]byte, start+int(offset)-b.data.Len()))
		_, err := b.data.ReadFrom(data)
		return err
	})
	end := b.data.Len()
	return func(put func(int64, *io.LimitedReader) error) (int64, error) {
		return length, put(0, &io.LimitedReader{R: bytes.NewReader(b.data.Bytes()[start:end]), N: int64(end - start)})
	}, err
}

// send starts on the next batch, once the one before has succeeded.
func (w *treeWriter) send(ctx context.Context) (err error) {
	if err := w.finish(ctx); err != nil || len(w.next.entries) == 0 {
		return err
	}
	w.next, w.sent = w.sent, w.next
	w.next.entries = w.next.entries[:0]
	w.next.data.Reset()
	w.reply, err = w.s.sendAsCommand(ctx, "copy", w.top, func(p *plan.Plan) { addCreate(p, w.sent.entries) })
	return err
}

// finish fills the files of the batch that was sent.
func (w *treeWriter) finish(ctx context.Context) error {
	if w.reply == nil {
		return nil
	}
	entries := w.sent.entries
	reply, err := w.reply()
	w.reply = nil
	if err != nil {
		return err
	}
	// The files that were opened have lost their old content. So each gets the new, whatever
	// becomes of the others.
	for i, fd := range reply.FDs {
		err = cmp.Or(err, w.fill(ctx, os.NewFile(uintptr(fd), entries[i].Path), &entries[i]))
	}
	if done := len(reply.FDs); err == nil && done < len(entries) {
		return &fs.PathError{Op: "copy", Path: entries[done].Path, Err: createError(reply.Output)}
	}
	return err
}

// everyErrno lets a plan carry on after any error.
func everyErrno() (all [127]unix.Errno) {
	for i := range all {
		all[i] = unix.Errno(i + 1)
	}
	return all
}

// addCreate adds the steps that create the entries, and return a descriptor for each. A plan
// that fails returns none, so this one skips to its end at the first error instead.
func addCreate(p *plan.Plan, entries []filetree.Entry) {
	const opened, parent, made = plan.A, plan.B, plan.C
	errnos := everyErrno()
	var vital []plan.Step
	open := func(out plan.Reg, name string, flags uint64, perm fs.FileMode) {
		how := unix.OpenHow{Flags: flags, Mode: uint64(perm), Resolve: unix.RESOLVE_NO_MAGICLINKS}
		vital = append(vital, p.Open("open", out, plan.CWD, name, how))
	}
	p.Release(parent)
	for _, e := range entries {
		p.Release(made)
		if e.Mode.IsRegular() {
			open(opened, e.Path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NONBLOCK|unix.O_NOCTTY, e.Mode.Perm())
			p.Return(opened)
			continue
		}
		open(parent, parentOf(e.Path)+"/.", unix.O_PATH|unix.O_DIRECTORY, 0)
		name := p.String(path.Base(e.Path))
		if e.Mode.IsDir() {
			p.Call("mkdir", unix.SYS_MKDIRAT, parent.Arg(), name, plan.Int(e.Mode.Perm()|0o700)).Tolerate(errnos[:]...).Into(made)
			open(opened, e.Path, unix.O_PATH|unix.O_DIRECTORY, 0)
			p.Return(opened)
		} else {
			p.Call("remove", unix.SYS_UNLINKAT, parent.Arg(), name).Tolerate(errnos[:]...)
			vital = append(vital, p.Call("symlink", unix.SYS_SYMLINKAT, p.String(e.Target), parent.Arg(), name).Into(opened))
			p.Return(parent)
		}
	}
	for _, step := range vital {
		step.Tolerate(errnos[:]...).SkipToHere()
	}
	out := p.Output(12)
	for i, r := range []plan.Reg{parent, made, opened} {
		p.Store(out.Plus(uintptr(4*i)), r.Arg())
	}
}

// createError returns the cause at which addCreate's steps stopped.
func createError(output []byte) unix.Errno {
	result := func(i int) unix.Errno { return unix.Errno(max(0, -int32(binary.NativeEndian.Uint32(output[4*i:])))) }
	parent, made, opened := result(0), result(1), result(2)
	if made == unix.EEXIST {
		made = 0
	}
	return cmp.Or(parent, made, opened)
}

// fill closes f. For a symlink that is its directory, which only tells what limit applies.
func (w *treeWriter) fill(ctx context.Context, f *os.File, e *filetree.Entry) (err error) {
	defer func() { err = cmp.Or(err, f.Close()) }()
	room := w.s.roomFor(f)
	if !e.Mode.IsRegular() {
		return room.admit(state.EntryCost)
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := cmp.Or(backend.CheckRegular(info), w.files.notProc(f, info)); err != nil {
		return &fs.PathError{Op: "copy", Path: e.Path, Err: err}
	}
	if e.Content == nil {
		return room.admit(state.EntryCost)
	}
	if 0 < e.Size && e.Size <= smallFile {
		ctx = context.WithoutCancel(ctx)
	}
	return filetree.Fill(ctx, f, e.Content, room.admit)
}
