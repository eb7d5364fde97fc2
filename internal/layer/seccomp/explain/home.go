package explain

import (
	"os"
	"slices"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// A command's ~ is a private directory, and a grant beneath the caller's home appears in it as a
// symlink. So a path that is missing there is judged as the same path in the caller's home.

// inCallersHome returns the host path that a path in the private home stands for.
func (e *Explainer) inCallersHome(p string) (string, bool) {
	if e.policy.PrivateHome == "" || e.policy.Home == "" {
		return "", false
	}
	rest, ok := pathname.Cut(p, e.policy.PrivateHome)
	return e.policy.Home + rest, ok && rest != ""
}

// judgeHome is judge for a path s in the private home, which stands for onHost.
func (e *Explainer) judgeHome(s resolvedPath, onHost string, u use) {
	if s.exists {
		return
	}
	info, err := os.Stat(onHost)
	if (u == create || u == makeNew) && s.parent {
		e.noteMade(onHost, u == create)
		// The call succeeds. It misses something only if the caller has such a file.
		if err != nil || info.IsDir() {
			return
		}
	}
	if access := e.policy.Access(onHost); err == nil && (access == ReadWrite || access == ReadOnly && u <= read) {
		// It is visible, but has no symlink. Another grant could take write access away.
		if !info.IsDir() {
			e.record(want{target: onHost, example: onHost, remedy: notAtHome, write: u > read, looked: u == look, count: 1})
		}
		return
	}
	e.judgeOnHost(resolvedPath{path: onHost}, u)
}

// noteMade records that the command made a path in its private home.
func (e *Explainer) noteMade(onHost string, file bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.made) < maxWants {
		e.made[onHost] = file
	}
}

// keepWritable corrects the read-only grants that would cover what the command made in its
// private home, and so break what works now.
func (e *Explainer) keepWritable(wants []want) []want {
	for made, file := range e.made {
		covers := func(w want) bool { return w.remedy == grant && !w.write && pathname.Within(made, w.target) }
		// The command only looked whether it had to make the path.
		wants = slices.DeleteFunc(wants, func(w want) bool { return w.looked && covers(w) })
		for i, w := range wants {
			if file && covers(w) {
				wants[i].write, wants[i].example = true, made
			}
		}
	}
	return wants
}

// holdsMade reports whether the command made something beneath dir in its private home.
func (e *Explainer) holdsMade(dir string) bool {
	for made := range e.made {
		if pathname.Within(made, dir) {
			return true
		}
	}
	return false
}
