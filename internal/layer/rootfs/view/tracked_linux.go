package view

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// gitFindings groups the paths of masks by the warning that the caller gets about them.
type gitFindings struct {
	edited    []string // commands see git's version instead of the host's
	readable  []string // hidden, while git holds their content
	mayChange []string // tracked, and git may commit the mask
	mayAdd    []string // untracked, and git may commit the mask
	unknown   []string // in a repository whose index cannot be read
}

// fitMasksToGit keeps git in the sandbox from seeing a mask as an edit. Otherwise a
// command that runs `git commit -a` would commit an emptied or deleted file.
func (b *builder) fitMasksToGit(v *View) {
	if !b.Mounts && !b.copies() || b.Spec.Guest { // for a guest, the host has already done this
		return
	}
	var repositories []*repository
	known := map[string]*repository{}
	for _, mask := range b.hidden.Sorted() {
		dir := path.Dir(mask.Path)
		if !b.visible(dir) || strings.Contains(mask.Path+"/", "/.git/") || !b.Mounts && !b.isCopy(b.nodes.Cover(dir)) {
			continue
		}
		r := b.findRepository(dir, known)
		if r == nil || pathname.Within(mask.Path, r.common) {
			continue
		}
		if r.masks == nil {
			repositories = append(repositories, r)
		}
		r.masks = append(r.masks, mask)
	}
	var found gitFindings
	for _, r := range repositories {
		r.fitMasks(v, &found)
	}
	b.warnOf(found.edited, "%s differs from the version that git tracks, so commands see that version, read-only; "+
		spec.WithUnmasked.String()+" shows the file as it is")
	b.warnOf(found.readable, "git tracks %s, so commands can still read that content through git")
	b.warnOf(found.mayChange, "git inside takes the mask on %s for an edit, and may commit it; run `git update-index --skip-worktree` on the files first")
	b.warnOf(found.mayAdd, "`git add` inside would add the mask on %s as a file; have .gitignore list it")
	b.warnOf(found.unknown, "git's index cannot be read (it is damaged, or over 256 MiB), so git inside may commit the mask on %s")
}

func (r *repository) fitMasks(v *View, found *gitFindings) {
	index, tracked, ok := r.trackedBeneathMasks()
	var untracked, kept []*Node
	for _, mask := range r.masks {
		if !ok {
			if r.recordable() {
				found.unknown = append(found.unknown, mask.Path)
			}
			continue
		}
		entries := tracked[mask]
		if len(entries) == 0 {
			untracked = append(untracked, mask)
			continue
		}
		if mask.UnlessTracked {
			lifted := r.showTracked(v, mask, entries[0], found)
			if lifted {
				continue
			}
		}
		if !r.shown {
			continue
		}
		if !mask.Implied {
			found.readable = append(found.readable, mask.Path)
		}
		if slices.ContainsFunc(entries, func(e gitdata.Entry) bool { return !e.Unchecked }) {
			kept = append(kept, mask)
		}
	}
	if !r.recordable() {
		return
	}
	r.exclude(untracked, found)
	if r.ForGuest || !r.Mounts {
		r.assumeUnchanged(index, kept, tracked, found)
		return
	}
	holds := r.holders()
	for _, mask := range kept {
		// hideMaskFromGit makes a directory unsearchable, which would cut off a grant
		// beneath it.
		hidden := false
		if !holds[mask.Path] {
			hidden = r.hideMaskFromGit(mask, tracked[mask][0])
		}
		if !hidden {
			found.mayChange = append(found.mayChange, mask.Path)
		}
	}
}

// trackedBeneathMasks returns the index, and its entries at or beneath each mask.
func (r *repository) trackedBeneathMasks() (index []byte, tracked map[*Node][]gitdata.Entry, ok bool) {
	index, err := r.readFile(r.gitDir+"/index", maxIndex)
	if err != nil {
		return nil, nil, errors.Is(err, fs.ErrNotExist) // as in a new repository
	}
	masks := &maskTree{}
	for _, mask := range r.masks {
		masks.add(r.nameOf(mask), mask)
	}
	tracked = map[*Node][]gitdata.Entry{}
	beside := func(name string) []byte {
		data, _ := r.readFile(r.gitDir+"/"+name, maxIndex)
		return data
	}
	ok = gitdata.ReadWholeIndex(index, r.store.Format, beside, func(name []byte, e gitdata.Entry) {
		// To git, an empty directory is a submodule that is not checked out.
		if mask, exact := masks.cover(name); mask != nil && (!exact || !e.IsSubmodule()) {
			tracked[mask] = append(tracked[mask], e)
		}
	})
	return index, tracked, ok
}

// maskTree finds the mask over a path in one pass, however deep that is.
type maskTree struct {
	mask    *Node
	beneath map[string]*maskTree
}

func (t *maskTree) add(name string, mask *Node) {
	for part := range strings.SplitSeq(name, "/") {
		if t.beneath == nil {
			t.beneath = map[string]*maskTree{}
		}
		if t.beneath[part] == nil {
			t.beneath[part] = &maskTree{}
		}
		t = t.beneath[part]
	}
	t.mask = mask
}

// cover returns the mask at or above name, and whether it is at name itself.
func (t *maskTree) cover(name []byte) (mask *Node, exact bool) {
	for more := true; more && t != nil; {
		var part []byte
		part, name, more = bytes.Cut(name, []byte("/"))
		t = t.beneath[string(part)]
		if t != nil && t.mask != nil {
			return t.mask, !more
		}
	}
	return nil, false
}

// showTracked lifts a default mask from a file whose content git holds, and reports
// whether it did. If the file has been edited since, the mask stays but shows git's
// version.
//
// A command can put any name and object id in the index, so an entry alone proves
// nothing: the blob has to be in the object store. Only the one blob that the entry
// names is compared, because each further blob would be another guess at the secret.
func (r *repository) showTracked(v *View, mask *Node, e gitdata.Entry, found *gitFindings) bool {
	if e.Pending || !e.IsFile() || !mask.Mode.IsRegular() {
		return false
	}
	held, ok := r.store.Blob(e.ID)
	if !ok {
		return false
	}
	switch {
	case r.hasContent(mask.Path, held):
		delete(r.hidden, mask.Path)
	case r.shown && !r.hasOwnFilter(mask):
		if !r.substitutes.Spend(int64(len(held))) {
			return false
		}
		mask.Kind, mask.Content, mask.Mode = File, held, 0o644|executable(e)
		found.edited = append(found.edited, mask.Path)
	default:
		return false
	}
	v.Tracked = append(v.Tracked, mask.Path)
	return true
}

func (r *repository) hasContent(name string, content []byte) bool {
	if info, err := r.lstat(name); err != nil || info.Size() != int64(len(content)) {
		return false
	}
	data, err := r.readSmall(name)
	return err == nil && bytes.Equal(data, content)
}

func executable(e gitdata.Entry) fs.FileMode { return fs.FileMode(e.Mode & 0o111) }

// assumeUnchanged marks masked files in the copy of the index that a guest gets, or a
// sandbox without mounts.
func (r *repository) assumeUnchanged(index []byte, masks []*Node, tracked map[*Node][]gitdata.Entry, found *gitFindings) {
	var entries []gitdata.Entry
	for _, mask := range masks {
		if slices.ContainsFunc(tracked[mask], func(e gitdata.Entry) bool { return e.Shared }) {
			found.mayChange = append(found.mayChange, mask.Path)
		} else {
			entries = append(entries, tracked[mask]...)
		}
	}
	if entries != nil {
		r.replace(r.gitDir+"/index", gitdata.AssumeUnchanged(index, r.store.Format, entries))
	}
}
