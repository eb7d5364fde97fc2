package changes

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// recording is one pass of a Recorder.
type recording struct {
	*Recorder
	collector
	upper *written
	// early says that commands may be in the middle of a write, and that another pass follows.
	early bool
}

// pass records the entries of some directories of the upper layer.
func (r *Recorder) pass(ctx context.Context, dirs []string, early bool) (err error) {
	src := r.source
	src.Frozen = nil // they were recorded before they froze
	p := &recording{Recorder: r, collector: collector{Set: &Set{source: src}, agent: owner.New(src.Map)}}
	p.Set.source.Since, p.early = p.records.Since(), early
	defer p.agent.Close()
	if p.lower, err = openTree(p.agent, src.Lower, ""); err != nil {
		return err
	}
	defer p.lower.close()
	if p.upper, err = openWritten(p.agent, &src); err != nil {
		return err
	}
	defer p.upper.close()
	for _, dir := range dirs {
		if err := p.dir(ctx, dir, true); err != nil {
			return err
		}
	}
	return p.records.Flush()
}

// dir watches a directory of the upper layer. It records its entries if they have changed,
// or if it was not being watched.
func (p *recording) dir(ctx context.Context, dir string, changed bool) error {
	if strings.Count(dir, "/") >= owner.MaxDepth {
		return nil // Scan refuses such a tree
	}
	at, _, err := p.upper.stack.Stat(dir)
	if err == nil {
		at, err = p.agent.Open(at, path.Base(dir), unix.O_PATH|unix.O_DIRECTORY)
	}
	if owner.Gone(err) {
		p.watch.forget(dir)
		return nil
	} else if err != nil {
		return err
	}
	watched := p.watch.add(dir, fdPath(at))
	unix.Close(at)
	if watched && !changed {
		return nil
	}
	names, err := p.upper.list(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		err = p.entry(ctx, path.Join(dir, names[i]))
	}
	return err
}

// entry records the baseline of a path that the upper layer has.
func (p *recording) entry(ctx context.Context, name string) error {
	r, known := p.records.Lookup(name)
	if _, own := p.records.Own(name); known && !own {
		p.newEntry(name)
	}
	if known && !r.IsDir() && !r.Unread() {
		return nil
	}
	own, err := p.upper.stat(name)
	if owner.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	before := r
	if !known {
		r = p.hosts(name)
		// A directory's stamp also changes with its entries, and only its mode matters here.
		r.Unknown = r.Unknown && (!r.IsDir() || own.Mode&typeMask == typeDir && own.Mode != r.Mode)
	}
	if !known && !r.Exists() && !r.Unknown {
		var ok bool
		if r, ok = p.absent(name); !ok {
			return nil
		}
	}
	if r.Unread() && !r.Unknown && !owner.Whiteout(&own) && r.Size <= baseline.MaxContent {
		r = p.read(ctx, name, r)
	}
	if !known || r != before { // or this could undo what an Apply has just recorded
		p.records.Set(name, r)
	}
	if !r.IsDir() {
		return ctx.Err()
	}
	if own.Mode&typeMask != typeDir {
		return p.hide(ctx, name)
	}
	opaque, err := p.upper.opaque(name)
	if opaque {
		err = p.hide(ctx, name)
	}
	if err != nil {
		return err
	}
	return p.dir(ctx, name, false)
}

// hosts describes what commands saw of the host at a path, without reading its content.
func (p *recording) hosts(name string) baseline.Record {
	if r, ok := p.shields.Own(name); ok {
		r.Unknown = r.Stamp.Changed > p.Set.source.Since.UnixNano()
		return r
	}
	st, err := p.lower.stat(name)
	if err != nil {
		return baseline.Record{Unknown: !owner.Gone(err)}
	}
	r := baseline.Record{State: baseline.State{Mode: st.Mode}, Unknown: p.late(st.Ctim) || p.movedIn(name)}
	if r.IsBlob() {
		r.Size = st.Size
	}
	if !r.IsDir() { // a directory's stamp would keep Sync from looking for new entries
		r.Stamp = stampOf(&st)
	}
	return r
}

// newEntry handles a path that a Whole directory has no record of. If the host has put a file
// there, commands may have edited that one, so its deletion must not settle the conflict.
func (p *recording) newEntry(name string) {
	r, ok := p.hosts(name), true
	if r.IsBlob() {
		r.Unknown = true
	} else {
		r, ok = p.absent(name)
	}
	if _, own := p.records.Own(name); ok && !own { // or this could undo what an Apply has just recorded
		p.records.Set(name, r)
	}
}

// copyUpTime is far longer than a copy-up takes to settle its timestamps.
const copyUpTime = time.Second

// absent returns the record of a path that the host lacks, or leaves it to the next pass.
//
// If the host has just deleted the path, an overlay may still have it cached, and copy it up.
// That is a conflict. Creating or renaming a file updates the modification time of its
// directory, and a copy-up does not, so a copy is younger than that time.
func (p *recording) absent(name string) (r baseline.Record, ok bool) {
	if hosts, err := p.lower.stat(path.Dir(name)); err != nil || !p.late(hosts.Mtim) {
		return r, true
	}
	dir, own, err := p.upper.stack.Stat(name)
	var parent unix.Stat_t
	var birth unix.Statx_t
	if err != nil || unix.Fstat(dir, &parent) != nil ||
		unix.Statx(dir, path.Base(name), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &birth) != nil || birth.Mask&unix.STATX_BTIME == 0 {
		return r, true
	}
	born := time.Unix(birth.Btime.Sec, int64(birth.Btime.Nsec))
	// tar sets a directory's time back, and so leaves younger files too. But it does the same
	// to each file's own time, and its directories lack the mark of a copy-up.
	switch kind := own.Mode & typeMask; {
	case born.UnixNano() <= parent.Mtim.Nano():
	case kind == typeFile:
		r.Unknown = own.Mtim.Nano() >= born.UnixNano()
	case kind == typeDir:
		if fd, err := p.agent.OpenDir(dir, path.Base(name)); err == nil {
			r.Unknown = p.agent.DirCopiedUp(fd)
			unix.Close(fd)
		}
	}
	if !r.Unknown && p.early && time.Since(born) < copyUpTime {
		p.watch.again(path.Dir(name))
		return r, false
	}
	return r, true
}

// read adds the hash to a record, and keeps the content, if the host's file is still the same.
func (p *recording) read(ctx context.Context, name string, r baseline.Record) baseline.Record {
	if p.Set.source.Hides(name) {
		return r
	}
	var content bytes.Buffer
	now, err := p.lower.look(ctx, name, func(ctx context.Context, mode uint32, from io.Reader, size int64) (version, error) {
		content.Reset()
		return measure(ctx, mode, io.TeeReader(from, &content), min(size, baseline.MaxContent))
	})
	if err == nil && now.mode == r.Mode && stampOf(&now.stat) == r.Stamp {
		r.Hash = now.hash
		if !now.isLink() {
			p.records.Keep(name, r.Hash, content.Bytes())
		}
	}
	return r
}

// hide records all that the host has beneath a directory that commands have removed or
// replaced. That tells a file which they deleted from one that the host adds later.
func (p *recording) hide(ctx context.Context, dir string) error {
	r, _ := p.records.Own(dir)
	if r.Whole && p.covered[dir] || strings.Count(dir, "/") >= owner.MaxDepth {
		return nil
	}
	if !r.Whole {
		names, err := p.lower.list(dir)
		if err != nil {
			return nil // its entries stay without records, and are judged by their timestamps
		}
		shielded := p.shields.In(dir, func(baseline.Record) bool { return true })
		for _, name := range slices.AppendSeq(names, maps.Keys(shielded)) {
			name = path.Join(dir, name)
			if _, known := p.records.Own(name); !known {
				child := p.hosts(name)
				child.Unknown = child.Unknown && !child.IsDir()
				p.records.Set(name, child)
			}
		}
	}
	for name := range p.records.In(dir, baseline.Record.IsDir) {
		if err := cmp.Or(ctx.Err(), p.hide(ctx, path.Join(dir, name))); err != nil {
			return err
		}
	}
	r.Whole, p.covered[dir] = true, true
	p.records.Set(dir, r)
	return nil
}
