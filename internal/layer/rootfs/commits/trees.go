package commits

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

const (
	maxParents = 1000
	maxPath    = 4095
	// maxHeld bounds the trees and tags that are in memory at once.
	maxHeld = 64 << 20
	// maxRepeats bounds the directories that are the same as another of their commit. Thirty
	// trees that each name the next one twice make a billion of them.
	maxRepeats = 50_000
)

var (
	errUnsafeName = errors.New("git may not check out a file of this name")
	errRepeats    = fmt.Errorf("%w: over 50,000 new directories repeat another one of their commit", ErrRefused)
	// git status runs git in each submodule, which obeys the settings of any .git that a
	// command put there.
	errSubmodule = errors.New("submodules and nested repositories cannot be added or reconfigured; remove it with git rm --cached")
)

// hold counts bytes against maxHeld until release is called.
func (h *history) hold(size int) (release func(), err error) {
	h.held += size
	if h.held > maxHeld {
		err = errors.New("its objects are too large, and nested too deeply")
	}
	return func() { h.held -= size }, err
}

func (h *history) readTree(id gitdata.ID) ([]gitdata.TreeEntry, gitdata.Object, error) {
	object, err := h.read(id, gitdata.Tree)
	if err != nil {
		return nil, object, err
	}
	entries, err := h.format.ParseTree(object.Content)
	if err != nil {
		return nil, object, fmt.Errorf("tree %s: %w", id, err)
	}
	return entries, object, nil
}

func (h *history) needTreeAfter(tree gitdata.ID, parents []gitdata.ID) error {
	var earlier []gitdata.ID
	for _, parent := range parents {
		id, err := h.treeOf(parent)
		if err != nil {
			return err
		}
		earlier = append(earlier, id)
	}
	return h.needTree("", tree, earlier)
}

// needTree admits the tree at dir. earlier are the trees that the commit's parents have
// there, and what is the same in one of those needs no check. Everything else does, even if
// the host has it, since a tree may be harmless at one path and not at another.
func (h *history) needTree(dir string, id gitdata.ID, earlier []gitdata.ID) error {
	if slices.Contains(earlier, id) {
		return nil
	}
	h.visit(dir, id)
	entries, object, err := h.readTree(id)
	if err != nil {
		return err
	}
	size, before := len(object.Content), map[string][]gitdata.TreeEntry{}
	for _, id := range earlier {
		entries, object, _ := h.readTree(id) // without it, more is checked
		if size += len(object.Content); h.held+size > maxHeld {
			break
		}
		for _, e := range entries {
			before[e.Name] = append(before[e.Name], e)
		}
	}
	release, err := h.hold(size)
	defer release()
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := h.needEntry(dir, e, before[e.Name]); err != nil {
			return err
		}
	}
	return h.admit(id, object)
}

// visit counts a tree against maxRepeats.
func (h *history) visit(dir string, id gitdata.ID) {
	if dir == "" {
		h.visited = map[gitdata.ID]bool{}
	}
	if h.visited[id] {
		h.repeats++
	}
	h.visited[id] = true
	if h.repeats > maxRepeats {
		h.fatal = errRepeats
	}
}

func (h *history) needEntry(dir string, e gitdata.TreeEntry, before []gitdata.TreeEntry) error {
	if slices.Contains(before, e) {
		return nil
	}
	var earlier []gitdata.ID
	for _, old := range before {
		if old.Mode == e.Mode {
			earlier = append(earlier, old.ID)
		}
	}
	name := e.Name
	if dir != "" {
		name = dir + "/" + name
	}
	var err error
	switch {
	case !gitdata.SafeName(e.Name) || len(name) > maxPath:
		err = errUnsafeName
	case e.Mode == gitdata.ModeTree && !gitdata.MeansGitmodules(e.Name) && !gitdata.MeansGitattributes(e.Name):
		return h.needTree(name, e.ID, earlier)
	case e.Mode != gitdata.ModeSubmodule || earlier == nil || e.ID.IsZero():
		err = h.needFile(name, e.Mode, e.ID)
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	return nil
}

// needFile admits what a tree or the index has at a path, other than a directory.
func (h *history) needFile(name string, mode uint32, id gitdata.ID) error {
	switch {
	case id.IsZero():
		return errors.New("its id is zero")
	case gitdata.MeansGitmodules(path.Base(name)) && (mode != gitdata.ModeFile || !h.gitmodules[id]):
		return errSubmodule
	case mode == gitdata.ModeSubmodule && !h.submodules[name]:
		return errSubmodule
	case mode == gitdata.ModeSubmodule:
		return h.step()
	case mode != gitdata.ModeFile && mode != gitdata.ModeProgram && mode != gitdata.ModeSymlink:
		return fmt.Errorf("its mode is %o", mode)
	case gitdata.MeansGitattributes(path.Base(name)):
		if err := h.checkAttributes(id); err != nil {
			return err
		}
	}
	return h.need(id, gitdata.Blob)
}

// checkAttributes applies the limits of git fsck to a .gitattributes file. Older versions of
// git overflow a buffer on a larger one.
func (h *history) checkAttributes(id gitdata.ID) error {
	const maxSize, maxLine = 100 << 20, 2047
	blob, err := h.read(id, gitdata.Blob)
	if len(blob.Content) > maxSize {
		return errors.New("it is over git's limit of 100 MiB")
	}
	// Each step skips to the last newline within reach, so that short lines cost little.
	for rest := blob.Content; len(rest) > maxLine; {
		end := bytes.LastIndexByte(rest[:maxLine+1], '\n')
		if end < 0 {
			return fmt.Errorf("a line is over git's limit of %d bytes", maxLine)
		}
		rest = rest[end+1:]
	}
	return err
}
