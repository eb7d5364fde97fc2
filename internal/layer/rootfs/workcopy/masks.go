package workcopy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// A state may have been recorded under other masks than the session's: its policy may be
// wider or narrower, and the host may have gained a file to mask. This file makes up the
// difference.

// edited says what becomes of a file that was copied, then edited, and is masked now.
type edited int

const (
	spare   edited = iota // commands of this session have seen it already
	discard               // the checkpoint still has it
	refuse                // it may be the only copy of that work
)

// masker changes the masks in one source's copy.
type masker struct {
	*host
	dir  *snapshot.Dir
	copy *nofollow.Tree
	base *baseline.Baseline
	// exposed lists the edited files that are masked now, and are still there.
	exposed []string
}

// withMasker calls use for each source.
func (c *Copy) withMasker(use func(*masker) error) error {
	t, err := nofollow.Open(c.Dir(), nofollow.Write)
	if err != nil {
		return err
	}
	defer t.Close()
	for _, s := range c.config.Sources {
		h, err := c.openHost(s)
		if err != nil {
			return err
		}
		err = use(&masker{host: h, dir: &c.dir, copy: t, base: c.ledgers[s.Name].Baseline})
		h.tree.Close()
		if err != nil {
			return err
		}
	}
	return c.flush()
}

// fit gives a state that was loaded the session's masks.
func (c *Copy) fit(ctx context.Context, policy edited) error {
	if err := c.makeTops(); err != nil {
		return err
	}
	lifted := map[string][]string{} // by source
	err := c.withMasker(func(m *masker) error {
		if _, known := m.base.Own("."); !known { // the state lacks the whole source
			m.base.Set(".", baseline.Record{State: baseline.State{Mode: baseline.TypeDir | 0o700}, Whole: true})
			lifted[m.Name] = []string{"."}
			return nil
		}
		var hidden []string
		hidden, lifted[m.Name] = m.survey(".")
		if err := m.apply(ctx, hidden, policy); err != nil {
			return err
		}
		if len(m.exposed) > 0 && policy == refuse {
			return spec.Conflict(fmt.Sprintf("the session has edited %s, which this policy hides; open it with its earlier policy", changes.Some(m.exposed)))
		}
		return nil
	})
	for _, s := range c.config.Sources {
		if paths := lifted[s.Name]; err == nil && len(paths) > 0 {
			// The other paths stay as old as they are, and so does the time of the last Sync.
			since := c.ledgers[s.Name].Baseline.Since()
			if since.IsZero() {
				since = time.Now().Add(-time.Second)
			}
			err = c.syncSource(ctx, s, since, func(name string) bool {
				return slices.ContainsFunc(paths, func(p string) bool { return pathname.Within(name, p) || pathname.Within(p, name) })
			})
		}
	}
	return err
}

// survey returns the recorded paths beneath dir that are hidden, and the stand-ins that are not.
func (m *masker) survey(dir string) (hidden, lifted []string) {
	for name, r := range m.base.In(dir, baseline.Record.Exists) {
		name = path.Join(dir, name)
		switch {
		case m.hides(name) && r.Mode&baseline.TypeMask != baseline.TypeLink:
			hidden = append(hidden, name)
		case r.Stamp == standIn:
			lifted = append(lifted, name)
		case r.IsDir():
			moreHidden, moreLifted := m.survey(name)
			hidden, lifted = append(hidden, moreHidden...), append(lifted, moreLifted...)
		}
	}
	return hidden, lifted
}

// apply puts stand-ins at the masks, and at some more paths.
func (m *masker) apply(ctx context.Context, more []string, policy edited) error {
	names := slices.AppendSeq(more, maps.Keys(m.Masks))
	slices.Sort(names)
	names = slices.Compact(names)
	// Removals come first, since they work on a full disk.
	for _, name := range names {
		if _, covered := m.Masks[name]; covered && m.config.Reach == Mounted {
			err := m.withdraw(ctx, name, spare)
			m.exposed = slices.DeleteFunc(m.exposed, func(p string) bool { return pathname.Within(p, name) })
			if err != nil {
				return err
			}
		} else if err := m.withdraw(ctx, name, policy); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := m.place(ctx, name); err != nil {
			return fmt.Errorf("%.300q: %w", name, err)
		}
	}
	return nil
}

// own returns what the copy has at a path of the source.
func (m *masker) own(ctx context.Context, name string) (snapshot.Entry, error) {
	name = path.Join(m.Name, name)
	info, err := m.copy.Lstat(name)
	if nofollow.Gone(err) {
		return snapshot.Entry{}, nil
	} else if err != nil {
		return snapshot.Entry{}, err
	}
	return m.dir.Describe(ctx, m.copy, name, info)
}

// withdraw removes the host's files at and beneath a path from the copy.
func (m *masker) withdraw(ctx context.Context, name string, policy edited) error {
	base, _ := m.base.Lookup(name)
	if !base.Exists() || base.Stamp == standIn {
		return nil
	}
	for entry := range m.base.In(name, baseline.Record.Exists) {
		if err := m.withdraw(ctx, path.Join(name, entry), policy); err != nil {
			return err
		}
	}
	own, err := m.own(ctx, name)
	switch {
	case err != nil:
	case own.IsDir():
		if err := m.remove(name); err != nil {
			return nil // the session's own files are in it
		}
	case !own.Exists():
	case own.Hash != base.Hash && policy != discard:
		m.exposed = append(m.exposed, name)
		return nil
	default:
		err = m.remove(name)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	m.base.Set(name, baseline.Record{})
	// This makes a Sync look for the path again, should its mask be lifted.
	if parent, ok := m.base.Own(path.Dir(name)); ok {
		parent.Stamp = baseline.Stamp{}
		m.base.Set(path.Dir(name), parent)
	}
	return nil
}

func (m *masker) remove(name string) error {
	dir, err := m.copy.Dir(path.Dir(path.Join(m.Name, name)))
	if err != nil {
		return err
	}
	return dir.Remove(path.Base(name))
}

// place writes a path's stand-in, unless the session has changed the path.
func (m *masker) place(ctx context.Context, name string) error {
	info, err := m.tree.Lstat(name)
	if nofollow.Gone(err) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	made, masked := m.mask(name, info)
	want := made.Entry()
	base, _ := m.base.Lookup(name)
	if !masked || base == standInRecord(want) {
		return nil
	}
	own, err := m.own(ctx, name)
	if err != nil || own.State != want.State && (own.State != base.State || own.IsDir()) {
		return err
	}
	if own.State != want.State {
		dir, err := m.copy.Dir(path.Dir(path.Join(m.Name, name)))
		if nofollow.Gone(err) {
			return nil
		} else if err != nil {
			return err
		}
		_ = dir.Remove(baseline.Draft) // if one stays, creating it fails
		err = made.Put(ctx, dir, baseline.Draft)
		if err == nil && want.IsDir() && own.Exists() {
			err = dir.Remove(path.Base(name))
		}
		if err == nil {
			err = dir.Rename(baseline.Draft, path.Base(name))
		}
		if err != nil {
			_ = dir.Remove(baseline.Draft)
			return err
		}
	}
	m.base.Set(name, standInRecord(want))
	return nil
}
