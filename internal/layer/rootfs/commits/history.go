package commits

import (
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

const (
	maxObjects = 1_000_000
	maxTags    = 100 // that name one another
)

var errTooMuch = fmt.Errorf("%w: they are over the limit of 1,000,000 objects, or of 8 GiB once inflated", ErrRefused)

// history finds the objects that the host lacks. It admits one only after all that it leads
// to, so the host's repository never holds incomplete history. By the same token, an object
// that the host has is taken to be complete.
type history struct {
	ctx        context.Context
	format     gitdata.Format
	host, ours *gitdata.Objects
	budget     gitdata.Budget
	add        func(path string, content []byte) error
	deflater   *zlib.Writer

	complete   map[gitdata.ID]gitdata.Kind
	trees      map[gitdata.ID]gitdata.ID // of commits
	submodules map[string]bool           // the paths in the host's index
	gitmodules map[gitdata.ID]bool       // the versions of .gitmodules there
	held       int                       // bytes of the trees that are being compared
	visited    map[gitdata.ID]bool       // the trees of the commit that is being checked
	repeats    int

	// fatal is a failure that says nothing about any one object.
	fatal error
}

func (m *merger) newHistory(ctx context.Context, add func(string, []byte) error) (*history, error) {
	staged, err := m.hostIndex()
	if err != nil {
		return nil, err
	}
	h := &history{
		ctx: ctx, format: m.format, budget: maxWork, add: add, complete: map[gitdata.ID]gitdata.Kind{},
		trees: map[gitdata.ID]gitdata.ID{}, submodules: map[string]bool{}, gitmodules: map[gitdata.ID]bool{},
	}
	for name, entries := range staged {
		if entries[0].Mode == gitdata.ModeSubmodule {
			h.submodules[name] = true
		} else if name == ".gitmodules" {
			h.gitmodules[entries[0].ID] = true
		}
	}
	h.deflater, _ = zlib.NewWriterLevel(nil, zlib.BestSpeed) // git's level for loose objects
	store := &gitdata.Store{Dir: filepath.Join(m.Dir, "objects"), Format: m.format, Budget: &h.budget, Open: open}
	h.host = store.Objects()
	h.ours = &gitdata.Objects{Store: store, Loose: func(name string) io.ReadCloser {
		if f := m.Files["objects/"+name]; f.New != nil && !f.Symlink {
			return io.NopCloser(io.NewSectionReader(f.New, 0, f.New.Size()))
		}
		return nil
	}}
	for name, index := range m.Files {
		pack, isIndex := strings.CutSuffix(name, ".idx")
		if data := m.Files[pack+".pack"].New; isIndex && strings.HasPrefix(name, "objects/pack/") && index.New != nil && data != nil {
			h.ours.Packs = append(h.ours.Packs, gitdata.Pack{Index: index.New, Data: data})
		}
	}
	return h, nil
}

// step counts one piece of work, and fails if there has been too much.
func (h *history) step() error {
	const cost = 512
	switch {
	case h.fatal != nil:
	case h.ctx.Err() != nil:
		h.fatal = h.ctx.Err()
	case !h.budget.Spend(cost) || h.budget < maxBlob || len(h.complete) > maxObjects:
		h.fatal = errTooMuch
	}
	return h.fatal
}

// has reports whether the host has an object, or is to get it.
func (h *history) has(id gitdata.ID, want gitdata.Kind) (bool, error) {
	if err := h.step(); err != nil {
		return false, err
	}
	kind := h.kindOf(id)
	if kind != 0 && kind != want {
		return false, fmt.Errorf("%s is a %s, not a %s", id, kind, want)
	}
	return kind != 0, nil
}

func (h *history) kindOf(id gitdata.ID) gitdata.Kind {
	if h.complete[id] == 0 {
		if kind := h.host.Kind(id); kind != 0 {
			h.complete[id] = kind
		}
	}
	return h.complete[id]
}

// read returns an object of either side.
func (h *history) read(id gitdata.ID, want gitdata.Kind) (gitdata.Object, error) {
	if err := h.step(); err != nil {
		return gitdata.Object{}, err
	}
	limit := uint64(maxText)
	if want == gitdata.Blob {
		limit = maxBlob
	}
	object, err := h.host.Read(id, limit)
	if errors.Is(err, gitdata.ErrMissing) {
		object, err = h.ours.Read(id, limit)
	}
	if err == nil && object.Kind != want {
		err = fmt.Errorf("it is a %s", object.Kind)
	}
	if err != nil {
		return object, fmt.Errorf("%s %s: %w", want, id, err)
	}
	return object, nil
}

// admit gives the host an object. It deflates the object again, so that the host's git reads
// exactly what was checked here.
func (h *history) admit(id gitdata.ID, object gitdata.Object) error {
	if h.kindOf(id) != 0 {
		return nil
	}
	var file bytes.Buffer
	h.deflater.Reset(&file)
	// Writes to memory cannot fail.
	_, _ = h.deflater.Write(object.Header())
	_, _ = h.deflater.Write(object.Content)
	_ = h.deflater.Close()
	h.complete[id] = object.Kind
	if err := h.add("objects/"+id.Path(), file.Bytes()); err != nil {
		h.fatal = err
	}
	return h.fatal
}

// needAny is like need, for an object of any kind.
func (h *history) needAny(id gitdata.ID) error {
	if err := h.step(); err != nil || h.kindOf(id) != 0 {
		return err
	}
	kind := h.ours.Kind(id)
	if kind == 0 {
		return fmt.Errorf("object %s is missing or damaged", id)
	}
	return h.need(id, kind)
}

// need admits an object, with everything that it leads to.
func (h *history) need(id gitdata.ID, kind gitdata.Kind) error {
	return h.needWithin(id, kind, maxTags)
}

func (h *history) needWithin(id gitdata.ID, kind gitdata.Kind, tags int) error {
	if has, err := h.has(id, kind); has || err != nil {
		return err
	}
	switch kind {
	case gitdata.Commit:
		return h.needCommits(id)
	case gitdata.Tree:
		return h.needTree("", id, nil)
	}
	object, err := h.read(id, kind)
	if err != nil {
		return err
	}
	if kind == gitdata.Tag {
		target, kind, err := h.format.TagLink(object.Content)
		if err != nil || !object.WellFormed() || tags == 0 {
			return fmt.Errorf("tag %s is malformed", id)
		}
		release, err := h.hold(len(object.Content))
		defer release()
		if err != nil {
			return err
		}
		if err := h.needWithin(target, kind, tags-1); err != nil {
			return err
		}
	}
	return h.admit(id, object)
}

// needCommits admits a commit and its ancestors, oldest first. It keeps a stack of its own,
// since history may be very long.
func (h *history) needCommits(tip gitdata.ID) error {
	for stack := []gitdata.ID{tip}; len(stack) > 0; {
		id, depth := stack[len(stack)-1], len(stack)
		if h.complete[id] != 0 {
			stack = stack[:depth-1]
			continue
		}
		commit, err := h.read(id, gitdata.Commit)
		if err != nil {
			return err
		}
		tree, parents, err := h.format.CommitLinks(commit.Content)
		if err != nil || !commit.WellFormed() || len(parents) > maxParents {
			return fmt.Errorf("commit %s is malformed", id)
		}
		for _, parent := range parents {
			has, err := h.has(parent, gitdata.Commit)
			if err != nil {
				return err
			}
			if !has {
				stack = append(stack, parent)
			}
		}
		if len(stack) > depth {
			continue
		}
		if err := h.needTreeAfter(tree, parents); err != nil {
			return fmt.Errorf("commit %s: %w", id, err)
		}
		h.trees[id] = tree
		if err := h.admit(id, commit); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) treeOf(id gitdata.ID) (gitdata.ID, error) {
	if tree, ok := h.trees[id]; ok {
		return tree, nil
	}
	commit, err := h.read(id, gitdata.Commit)
	if err != nil {
		return "", err
	}
	tree, _, err := h.format.CommitLinks(commit.Content)
	return tree, err
}
