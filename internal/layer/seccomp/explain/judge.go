package explain

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// use is what a call does with a path.
type use uint8

const (
	look    use = iota // stat, access, chdir
	read               // open for reading, execute
	write              // change what exists
	create             // write, making it if need be
	makeNew            // make it, or fail if it exists
	remove
)

// resolvedPath is a path as the command finds it, with symlinks followed.
type resolvedPath struct {
	path           string
	exists, parent bool // whether it, and its parent directory, exist inside the sandbox
}

// judge records a want for this use of a path, if the use would succeed on the host
// and fails only because of the policy.
func (e *Explainer) judge(s resolvedPath, u use) {
	if onHost, ok := e.inCallersHome(s.path); ok {
		e.judgeHome(s, onHost, u)
	} else {
		e.judgeOnHost(s, u)
	}
}

// judgeOnHost is judge for a path that has the same name on the host.
func (e *Explainer) judgeOnHost(s resolvedPath, u use) {
	if isSystemPath(s.path) {
		return
	}
	access := e.policy.Access(s.path)
	if access == ReadWrite || access == ReadOnly && u <= read {
		return
	}
	info, err := os.Stat(s.path)
	onHost, makes := err == nil, u == create || u == makeNew
	switch {
	case access == Private && (s.exists || makes && s.parent):
		return
	case onHost && u == makeNew: // mkdir -p tries to create each existing ancestor too
		u = look
	case !onHost && (!makes || !isDir(path.Dir(s.path))):
		return // it fails outside as well
	}
	if u == look && (s.exists || access == ReadOnly) {
		return
	}
	if u > read && strings.Contains(s.path+"/", "/__pycache__/") {
		return // Python carries on without its cache
	}

	w := want{target: s.path, example: s.path, write: u > read, looked: u == look, count: 1}
	// A symlink on the host may lead to a credential under an innocent name.
	behind := e.policy.Access(resolveOnHost(s.path))
	git, inGit := gitDir(s.path)
	switch {
	case access == Credential || behind == Credential:
		w.target, w.remedy = e.highestWith(s.path, Credential), credential
	case access == Hidden:
		w.target, w.remedy = e.highestWith(s.path, Hidden), hidden
	case access != ReadOnly && e.hides(s.path):
		// No grant covers the path yet. Suggesting one would override the caller's
		// request to hide it.
		w.remedy = hidden
	case access == ReadOnly && inGit && e.policy.Access(path.Dir(git)) == ReadWrite:
		w.target, w.remedy = git, writableGit
	case e.masked(s.path):
		w.remedy = masked
	case onHost && info.IsDir() && u != remove:
		if e.broad(s.path, u) {
			if u <= read {
				return // tools routinely search every directory above their own
			}
			w.remedy = tooBroad
		}
	case onHost && u <= read && toolchain.Installation(s.path) != "" && !e.broad(toolchain.Installation(s.path), u):
		w.target = toolchain.Installation(s.path)
	case !e.broad(path.Dir(s.path), u):
		w.target = path.Dir(s.path)
	case !onHost || u == remove: // creating or removing needs a grant of the directory
		w.remedy = tooBroad
	}
	if w.remedy == grant || w.remedy == writableGit {
		w.remedy = e.protectWorkspace(w)
	}
	e.record(w)
}

func (e *Explainer) hides(p string) bool {
	return e.policy.Hides != nil && (e.policy.Hides(p) || e.policy.Hides(resolveOnHost(p)))
}

// protectWorkspace returns w's remedy, unless that grant would bypass the workspace's
// masks or its copy-on-write. It then returns the reason for suggesting nothing.
func (e *Explainer) protectWorkspace(w want) remedy {
	p, target := &e.policy, resolveOnHost(w.target)
	switch {
	case w.remedy == writableGit && e.isWorkspaceGit(w.target):
		return writableGit
	case p.MovedTo != "" && (pathname.Within(target, p.Workspace) || pathname.Within(w.target, p.MovedTo)):
		return moved
	case p.MovedTo != "" && pathname.Within(p.Workspace, target):
		return tooBroad
	case p.CopyOnWrite && w.write && pathname.Within(target, p.Workspace):
		return writesThrough
	}
	return w.remedy
}

func (e *Explainer) isWorkspaceGit(p string) bool {
	return e.policy.Workspace != "" && p == cmp.Or(e.policy.MovedTo, e.policy.Workspace)+"/.git"
}

func (e *Explainer) masked(p string) bool { return e.policy.Masked != nil && e.policy.Masked(p) }

// isSystemPath reports whether p is in one of the kernel's or the init system's
// directories, for which no grant should be suggested.
func isSystemPath(p string) bool {
	return slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/run", "/var/run"}, func(dir string) bool {
		return pathname.Within(p, dir)
	})
}

// broad reports whether dir holds too much else to be suggested as a grant.
func (e *Explainer) broad(dir string, u use) bool {
	// Tools search the directories above a project for their settings. Granting one
	// of those would expose every project beside this one.
	if u <= read && e.policy.Workspace != "" && pathname.Within(e.policy.Workspace, dir) {
		return true
	}
	for _, dir := range []string{dir, resolveOnHost(dir)} {
		if home := e.policy.Home; home != "" {
			for _, shared := range []string{".cache", ".config", ".local/share", ".local/state"} {
				if pathname.Within(path.Join(home, shared), dir) || pathname.Within(path.Join(resolveOnHost(home), shared), dir) {
					return true
				}
			}
		}
		switch path.Dir(dir) {
		case "/":
			// A top-level directory that is not standard, such as /data, probably has
			// a single purpose.
			const standard = "/ /bin /boot /etc /home /lib /lib64 /media /mnt /opt /root /sbin /srv /tmp /usr /var"
			if slices.Contains(strings.Fields(standard), dir) {
				return true
			}
		case "/home", "/var":
			if dir != "/var/www" {
				return true
			}
		}
	}
	return false
}

// highestWith returns the highest path at or above p that has the access a.
func (e *Explainer) highestWith(p string, a Access) string {
	for p != "/" && e.policy.Access(path.Dir(p)) == a {
		p = path.Dir(p)
	}
	return p
}

// gitDir returns the .git directory that contains p, if there is one.
func gitDir(p string) (string, bool) {
	before, _, ok := strings.Cut(p+"/", "/.git/")
	return before + "/.git", ok
}

func isDir(p string) bool {
	info, err := os.Stat(p)
	return err == nil && info.IsDir()
}

// resolveOnHost follows the host's symlinks in p, whose last element need not exist.
func resolveOnHost(p string) string {
	if real, err := filepath.EvalSymlinks(p); err == nil {
		return real
	}
	if real, err := filepath.EvalSymlinks(path.Dir(p)); err == nil {
		return path.Join(real, path.Base(p))
	}
	return p
}
