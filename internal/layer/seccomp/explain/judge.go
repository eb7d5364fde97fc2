package explain

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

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

// sight is a path as the command finds it, with links followed.
type sight struct {
	path           string
	exists, parent bool // inside the sandbox
}

// judge records a use of a path, if the policy is what stands in its way.
func (e *Explainer) judge(s sight, u use) {
	if noise(s.path) {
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
	case onHost && u == makeNew: // mkdir -p, on its way down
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
	// A link on the host may lead to a credential under an innocent name.
	behind := e.policy.Access(onTheHost(s.path))
	git, inGit := gitFolder(s.path)
	switch {
	case access == Credential || behind == Credential:
		w.target, w.remedy = e.top(s.path, Credential), credential
	case access == Hidden:
		w.target, w.remedy = e.top(s.path, Hidden), hidden
	case access != ReadOnly && e.hides(s.path):
		// No grant shows it yet, and one of its own would outrank the mask.
		w.remedy = hidden
	case access == ReadOnly && inGit && e.policy.Access(path.Dir(git)) == ReadWrite:
		w.target, w.remedy = git, writableGit
	case e.masked(s.path):
		w.remedy = masked
	case onHost && info.IsDir() && u != remove:
		if e.broad(s.path, u) {
			if u <= read {
				return // tools look at every folder above their own
			}
			w.remedy = tooBroad
		}
	case !e.broad(path.Dir(s.path), u):
		w.target = path.Dir(s.path)
	case !onHost || u == remove: // only a grant of the folder would do
		w.remedy = tooBroad
	}
	if w.remedy == grant || w.remedy == writableGit {
		w.remedy = e.spareWorkspace(w)
	}
	e.record(w)
}

func (e *Explainer) hides(p string) bool {
	return e.policy.Hides != nil && (e.policy.Hides(p) || e.policy.Hides(onTheHost(p)))
}

// spareWorkspace returns w's remedy, unless that grant would lead round the
// workspace's masks or its copy-on-write.
func (e *Explainer) spareWorkspace(w want) remedy {
	p, target := &e.policy, onTheHost(w.target)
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

// noise reports paths that no grant should be suggested for.
func noise(p string) bool {
	return slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/run", "/var/run"}, func(dir string) bool {
		return pathname.Within(p, dir)
	})
}

// broad reports folders that hold much besides what the command wants.
func (e *Explainer) broad(dir string, u use) bool {
	// Tools search the folders above a project for their settings. Granting
	// one would show every project beside it.
	if u <= read && e.policy.Workspace != "" && pathname.Within(e.policy.Workspace, dir) {
		return true
	}
	for _, dir := range []string{dir, onTheHost(dir)} {
		if home := e.policy.Home; home != "" {
			for _, shared := range []string{".cache", ".config", ".local/share", ".local/state"} {
				if pathname.Within(path.Join(home, shared), dir) || pathname.Within(path.Join(onTheHost(home), shared), dir) {
					return true
				}
			}
		}
		switch path.Dir(dir) {
		case "/":
			// One that is not standard, such as /data, was made for a purpose.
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

// top returns the highest path at or above p that has this access.
func (e *Explainer) top(p string, a Access) string {
	for p != "/" && e.policy.Access(path.Dir(p)) == a {
		p = path.Dir(p)
	}
	return p
}

func gitFolder(p string) (string, bool) {
	before, _, ok := strings.Cut(p+"/", "/.git/")
	return before + "/.git", ok
}

func isDir(p string) bool {
	info, err := os.Stat(p)
	return err == nil && info.IsDir()
}

// onTheHost follows the host's links in p, as far as p exists.
func onTheHost(p string) string {
	if real, err := filepath.EvalSymlinks(p); err == nil {
		return real
	}
	if real, err := filepath.EvalSymlinks(path.Dir(p)); err == nil {
		return path.Join(real, path.Base(p))
	}
	return p
}
