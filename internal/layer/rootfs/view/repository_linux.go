package view

import (
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const (
	maxIndex = 256 << 20
	// maxGitWork bounds what is read and inflated in all repositories together.
	maxGitWork = 2 * maxIndex
	// maxRuleWork bounds the bytes of ignore and attribute rules that masks are compared
	// with. The same rules count again for each mask.
	maxRuleWork = 64 << 20
	// maxSubstitutes bounds the bytes of tracked content that are shown in place of
	// masked files.
	maxSubstitutes = 16 << 20
)

// repository is a git repository whose working tree contains masks. Its paths have their
// symlinks resolved.
type repository struct {
	*builder
	top            string // the working tree
	gitDir, common string // they differ for a linked worktree
	// shown says that commands can see the repository, and so read all that git holds.
	shown bool
	store gitdata.Store
	masks []*Node
	// filters holds, by directory, the patterns that its attributes give a filter.
	filters map[string][]byte
}

// findRepository returns the repository that git would use in dir, or nil. known
// remembers the answers.
func (b *builder) findRepository(dir string, known map[string]*repository) *repository {
	r, ok := known[dir]
	if ok {
		return r
	}
	if _, err := b.lstat(dir + "/.git"); err == nil {
		r = b.openRepository(dir)
	} else if dir != "/" {
		r = b.findRepository(path.Dir(dir), known)
	}
	known[dir] = r
	return r
}

func (b *builder) openRepository(top string) *repository {
	r := &repository{builder: b, top: top, shown: b.visible(path.Join(top, ".git")), filters: map[string][]byte{}}
	gitDir, err := r.reach(top + "/.git")
	if err == nil && !gitDir.info.IsDir() {
		gitDir, err = r.reach(relativeTo(top, strings.TrimPrefix(r.pointer(gitDir.path), "gitdir: ")))
	}
	if err != nil {
		return nil
	}
	common, err := r.reach(relativeTo(gitDir.path, r.pointer(gitDir.path+"/commondir")))
	if err != nil {
		return nil
	}
	r.gitDir, r.common = gitDir.path, common.path
	r.store = gitdata.Store{Dir: r.common + "/objects", Format: gitdata.SHA1, Budget: &b.gitWork, Open: r.open}
	// The configuration may be masked itself, and no more of it is used than this.
	config, _ := b.readSmall(r.common + "/config")
	if !b.gitWork.Spend(int64(len(config))) {
		return r
	}
	for e := range gitdata.Settings(config) {
		if e.Section == "extensions" && e.Key == "objectformat" && e.Value == "sha256" {
			r.store.Format = gitdata.SHA256
		}
	}
	return r
}

// reach resolves a path in the repository, and fails unless its content may be used to
// decide on a mask. Set-up reads with the caller's rights, and must not be tricked into
// revealing a file that a command cannot read. So in a visible repository, commands must
// be able to read the path themselves. In any other, no command may have been able to
// write the path or a symlink on the way.
func (r *repository) reach(name string) (found, error) {
	f, err := r.resolve(name)
	switch {
	case err != nil:
	case r.shown && !r.commandsCanRead(f), !r.shown && (r.inHostile(f.path) || r.planted(f.links) != nil):
		err = fs.ErrPermission
	}
	return f, err
}

func (b *builder) commandsCanRead(f found) bool {
	if !b.visible(f.path) {
		return false
	}
	if !b.RootCaller {
		return true
	}
	grant := b.nodes.grantOver(f.path)
	for dir := path.Dir(f.path); pathname.Within(dir, grant.Path); dir = path.Dir(dir) {
		if info, err := b.lstat(dir); err != nil || !b.mayUse(grant, info, 0o1) {
			return false
		}
	}
	return b.mayUse(grant, f.info, 0o4)
}

func (r *repository) open(name string) (*os.File, error) {
	f, err := r.reach(name)
	if err != nil {
		return nil, err
	}
	if !f.info.IsDir() && !f.info.Mode().IsRegular() {
		return nil, fs.ErrInvalid
	}
	return r.openExact(f.path, 0)
}

// readFile returns a whole file of the repository, of at most limit bytes.
func (r *repository) readFile(name string, limit int64) ([]byte, error) {
	f, err := r.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, fs.ErrInvalid
	}
	if !r.gitWork.Spend(info.Size()) {
		return nil, fs.ErrInvalid
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, r.check(err)
}

// text returns a small file of the repository, or nil.
func (r *repository) text(name string) []byte {
	data, _ := r.readFile(name, maxSmallFile)
	return data
}

// pointer returns the path that a file of one line holds.
func (r *repository) pointer(name string) string {
	return strings.TrimRight(string(r.text(name)), "\r\n")
}

// recordable reports whether git in the sandbox can write to the repository, directly or
// copy-on-write, and so could commit a mask.
func (r *repository) recordable() bool {
	n := r.nodes.Cover(r.gitDir)
	return r.shown && n != nil && n.Writable
}

// nameOf returns a node's path relative to the top of the working tree.
func (r *repository) nameOf(n *Node) string {
	rest, _ := pathname.Cut(n.Path, r.top)
	return rest[1:]
}
