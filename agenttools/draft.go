package agenttools

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
)

// maxDraft bounds the bytes that one call reads and rewrites.
const maxDraft = 4 * sandbox.MaxReadFile

// draft is the changes of one call, held in memory until all of them are known to make sense.
type draft struct {
	set   *Set
	files map[string]*drafted // by resolved path
	order []*drafted
	spent int
}

// drafted is one path of a draft.
type drafted struct {
	name     string // as the model gave it
	resolved string
	old, new *content // nil where there is no file
	onHost   hostFile
	inside   version // of old, if that is a regular file
	// unseen says that the old content has an edit of the user's that the model has not read.
	unseen bool
}

// content is a regular file or a symlink.
type content struct {
	text string // of a symlink, its target
	// unread is why text is not known. Such a file can still be replaced, moved or deleted.
	unread error
	mode   fs.FileMode
	// from is the path that had this very file before the call, or nil for a new file.
	from *drafted
}

func (c *content) isLink() bool { return c.mode.Type() == fs.ModeSymlink }

// with returns the same file with another text.
func (c content) with(text string) *content {
	c.text, c.unread = text, nil
	return &c
}

// change runs one call that edits files. fill makes the draft, which is then written.
func (s *Set) change(ctx context.Context, label string, fill func(*draft) error) (notes []string, err error) {
	d := &draft{set: s, files: map[string]*drafted{}}
	var contests map[string]changes.Contest
	notes, err = s.edit(ctx, label, func() error {
		if err := fill(d); err != nil {
			return err
		}
		if err := d.commit(ctx); err != nil {
			return err
		}
		contests = d.record(ctx)
		return nil
	})
	news := s.usersEdits(ctx, false)
	if err != nil {
		if len(news) > 0 { // which may be the cause
			err = fmt.Errorf("%w [%.300s]", err, news[0])
		}
		return nil, err
	}
	for _, f := range d.order {
		if f.new != nil && f.new != f.old && !f.new.isLink() {
			s.watch(f.resolved, f.onHost, true)
		}
	}
	return slices.Concat(notes, news, describeContests(slices.Collect(maps.Values(contests)))), nil
}

// record notes what the model knows after a commit, and returns the files that the user has changed too.
func (d *draft) record(ctx context.Context) map[string]changes.Contest {
	before := map[string]sight{}
	for _, f := range d.order {
		if f.new != f.old {
			before[f.resolved] = f.onHost.beside(f.inside)
		}
	}
	contests := d.set.contests(ctx, before)
	for _, f := range d.order {
		// An edit in place leaves the user's edit in the file, and still unseen.
		if f.new != nil && f.new != f.old && !f.unseen {
			_, contested := contests[f.resolved]
			d.set.seen.record(f.resolved, f.onHost.beside(versionOf([]byte(f.new.text))), contested)
		}
	}
	return contests
}

// open returns a path as the draft has it so far. Unless follow is set, a symlink stands for itself.
func (d *draft) open(ctx context.Context, name string, follow bool) (*drafted, error) {
	s := d.set
	resolved, err := s.resolve(ctx, name, false)
	if known := d.files[resolved]; err == nil && follow && (known == nil || known.new != nil && known.new.isLink()) {
		if known != nil && known.new != known.old {
			return nil, fmt.Errorf("%s is a symlink that this patch changes; change its target by that file's own path", briefPath(name))
		}
		resolved, err = s.resolve(ctx, name, true)
	}
	if err != nil {
		return nil, s.explain(ctx, "write", name, err)
	}
	if known := d.files[resolved]; known != nil {
		return known, nil
	}
	if mask := s.maskOver(ctx, resolved); mask != nil {
		return nil, errMasked(name, mask)
	}
	f := &drafted{name: name, resolved: resolved, onHost: s.hostVersion(resolved)}
	if strings.HasSuffix(name, "/") {
		err = &fs.PathError{Op: "write", Path: name, Err: syscall.EISDIR}
	} else {
		err = s.inner.Call(ctx, func(ctx context.Context) error { return d.load(ctx, f, follow) })
	}
	if err != nil {
		return nil, s.explain(ctx, "write", name, err)
	}
	d.files[resolved], d.order = f, append(d.order, f)
	if f.old == nil {
		return f, nil
	}
	return f, d.spend(len(f.old.text))
}

func (d *draft) load(ctx context.Context, f *drafted, follow bool) error {
	inside := d.set.inner.Backend
	stat := inside.Lstat
	if follow {
		stat = inside.Stat
	}
	info, err := stat(ctx, f.resolved)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return nil // the draft may yet remove the file that is in the way
	case err != nil:
		return err
	case info.Mode.IsDir():
		return &fs.PathError{Op: "write", Path: f.name, Err: syscall.EISDIR}
	}
	old := &content{mode: info.Mode, from: f}
	f.old, f.new = old, old
	if old.isLink() {
		old.text, old.unread = inside.Readlink(ctx, f.resolved)
		return nil
	}
	if !info.Mode.IsRegular() {
		return &fs.PathError{Op: "write", Path: f.name, Err: fmt.Errorf("not a regular file: %w", syscall.EINVAL)}
	}
	var text strings.Builder
	f.inside = version{size: info.Size, modified: info.ModTime.UnixNano()}
	if old.unread = inside.ReadFile(ctx, f.resolved, &text, sandbox.MaxReadFile); old.unread == nil {
		old.text = text.String()
		if len(old.text) <= checkedWhole {
			f.inside = versionOf([]byte(old.text))
		}
	}
	f.unseen = d.set.seen.missed(f.resolved, f.onHost.beside(f.inside))
	return nil
}

func (d *draft) spend(bytes int) error {
	if d.spent += bytes; d.spent > maxDraft {
		return fmt.Errorf("the files add up to over %d MiB; change fewer at a time", maxDraft>>20)
	}
	return nil
}

// text returns the text of c, which is a content of f, for an edit to go by.
func (d *draft) text(ctx context.Context, f *drafted, c *content) (string, error) {
	switch {
	case c == nil:
		return "", d.missing(ctx, f)
	case c.unread != nil:
		return "", d.set.explain(ctx, "edit", f.name, c.unread)
	case strings.HasPrefix(c.text, "\xff\xfe") || strings.HasPrefix(c.text, "\xfe\xff"):
		return "", fmt.Errorf("%s is UTF-16 text, which this tool cannot edit; convert it with iconv, or change it with a command", briefPath(f.name))
	}
	return c.text, nil
}

func (d *draft) missing(ctx context.Context, f *drafted) error {
	if f.old != nil {
		return fmt.Errorf("an earlier part of the patch deletes or moves %s; use its new path", briefPath(f.name))
	}
	return d.set.explain(ctx, "edit", f.name, &fs.PathError{Op: "edit", Path: f.name, Err: syscall.ENOENT})
}
