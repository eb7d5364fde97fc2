package agenttools

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
)

// transaction writes a draft by steps that can each be taken back, so it needs no checkpoint.
type transaction struct {
	inside backend.Session
	// aside has the temporary names of the files that leave their paths.
	aside map[*drafted]string
	undo  []undoStep
}

type undoStep struct {
	file *drafted
	run  func(context.Context) error
}

// commit writes all of the draft or none of it. Once it has begun, it cannot be cancelled.
func (d *draft) commit(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s := d.set
	t := &transaction{inside: s.inner.Backend, aside: map[*drafted]string{}}
	ctx = context.WithoutCancel(ctx)
	for _, step := range []func(context.Context, *drafted) error{t.vacate, t.place} {
		for _, f := range d.order {
			if err := step(ctx, f); err != nil {
				lost := t.rollBack(ctx)
				err = s.explain(ctx, "write", f.name, err)
				if lost != nil {
					return fmt.Errorf("%w; %w", err, lost)
				}
				return err
			}
		}
	}
	for _, name := range t.aside {
		_ = t.inside.Remove(ctx, name) // the rename has shown that it may be removed
	}
	return nil
}

func (t *transaction) onFailure(f *drafted, undo func(context.Context) error) {
	t.undo = append(t.undo, undoStep{f, undo})
}

// rollBack goes backwards, so each step finds the disk space that it had.
func (t *transaction) rollBack(ctx context.Context) (first error) {
	for _, step := range slices.Backward(t.undo) {
		if err := step.run(ctx); err != nil && first == nil {
			first = fmt.Errorf("%s could not be put back (%.200s), so check the files", briefPath(step.file.name), err.Error())
		}
	}
	return first
}

// vacate renames a file that is to be deleted or moved. Its content is kept until the end.
func (t *transaction) vacate(ctx context.Context, f *drafted) error {
	if f.old == nil || f.new != nil && f.new.from == f {
		return nil
	}
	name := path.Join(path.Dir(f.resolved), ".sandbox-patch-"+rand.Text()[:12])
	if err := t.rename(ctx, f, f.resolved, name); err != nil {
		return err
	}
	t.aside[f] = name
	return nil
}

func (t *transaction) rename(ctx context.Context, f *drafted, from, to string) error {
	err := t.inside.Rename(ctx, from, to)
	if err == nil {
		t.onFailure(f, func(ctx context.Context) error { return t.inside.Rename(ctx, to, from) })
	}
	return err
}

// place gives a path its new file.
func (t *transaction) place(ctx context.Context, f *drafted) error {
	if f.new == nil || f.new == f.old {
		return nil
	}
	source := f.new.from
	if source == f {
		return t.update(ctx, f, f.old)
	}
	if err := t.makeParents(ctx, f); err != nil {
		return err
	}
	if source == nil {
		return t.create(ctx, f)
	}
	switch err := t.rename(ctx, f, t.aside[source], f.resolved); {
	case errors.Is(err, syscall.EXDEV) && f.new.unread == nil:
		return t.create(ctx, f)
	case err != nil:
		return err
	}
	delete(t.aside, source)
	return t.update(ctx, f, source.old)
}

func (t *transaction) makeParents(ctx context.Context, f *drafted) error {
	var missing []string
	for dir := path.Dir(f.resolved); dir != path.Dir(dir); dir = path.Dir(dir) {
		if _, err := t.inside.Stat(ctx, dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	if len(missing) == 0 {
		return nil
	}
	t.onFailure(f, func(ctx context.Context) error {
		for _, dir := range missing {
			_ = t.inside.Remove(ctx, dir) // it was not made, or a command has put something in it
		}
		return nil
	})
	return t.inside.MkdirAll(ctx, missing[0], 0o777)
}

func (t *transaction) create(ctx context.Context, f *drafted) error {
	// The patch may name one path twice, as a file and as a directory, or in two cases.
	if _, err := t.inside.Lstat(ctx, f.resolved); err == nil {
		return &fs.PathError{Op: "write", Path: f.name, Err: syscall.EEXIST}
	}
	t.onFailure(f, func(ctx context.Context) error {
		if _, err := t.inside.Lstat(ctx, f.resolved); errors.As(err, new(*fs.PathError)) {
			return nil // it was never made
		}
		return t.inside.Remove(ctx, f.resolved)
	})
	if f.new.isLink() {
		return t.inside.Symlink(ctx, f.new.text, f.resolved)
	}
	return t.inside.WriteFile(ctx, f.resolved, strings.NewReader(f.new.text), f.new.mode.Perm())
}

// update changes the file at f's path, which has the content old.
func (t *transaction) update(ctx context.Context, f *drafted, old *content) error {
	if f.new.unread == nil && (old.unread != nil || f.new.text != old.text) {
		if old.unread == nil {
			t.onFailure(f, func(ctx context.Context) error { return t.restore(ctx, f.resolved, old.text) })
		}
		if err := t.inside.Rewrite(ctx, f.resolved, []byte(f.new.text)); err != nil {
			return err
		}
	}
	if f.new.mode == old.mode {
		return nil
	}
	err := t.inside.Chmod(ctx, f.resolved, f.new.mode.Perm())
	if err == nil {
		t.onFailure(f, func(ctx context.Context) error { return t.inside.Chmod(ctx, f.resolved, old.mode.Perm()) })
	}
	return err
}

// restore first looks whether the text has changed, since a write that failed has seldom begun.
func (t *transaction) restore(ctx context.Context, name, text string) error {
	var now strings.Builder
	if t.inside.ReadFile(ctx, name, &now, int64(len(text))) == nil && now.String() == text {
		return nil
	}
	return t.inside.Rewrite(ctx, name, []byte(text))
}
