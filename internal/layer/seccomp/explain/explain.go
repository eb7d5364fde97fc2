// Package explain is explain mode. It finds the paths that a command tried to use and
// the policy withheld, and suggests the smallest grants that would cover them.
//
// A withheld path usually just looks absent, so the kernel has no refusal to report.
// In explain mode the seccomp filter therefore pauses each call that takes a path:
//
//  1. [Explainer.Observe] (observe_linux.go) reads the path from the process's
//     memory, and resolves it as the process would.
//  2. judge (judge.go) compares it with the policy and with the host's files. If only
//     the policy is in the way, it records a want.
//  3. [Explainer.Denials] merges the wants into a few suggestions (merge.go).
//
// The package only observes. Another thread can change a path in memory after it has
// been read (seccomp_unotify(2), "Design goals"), so what is read here must never be
// used to allow anything.
package explain

import (
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
)

// Access is how a policy treats a path.
type Access uint8

const (
	// Withheld is a host path that no grant covers.
	Withheld Access = iota
	// ReadOnly is granted for reading.
	ReadOnly
	// ReadWrite is granted for writing. It also suits paths that should never be
	// reported.
	ReadWrite
	// Private is the sandbox's own, in place of the host's: /tmp or HOME.
	Private
	// Hidden is masked at the caller's request.
	Hidden
	// Credential is a secret of the caller's that is not granted by its own path.
	Credential
)

// Policy describes a sandbox.
type Policy struct {
	// Access classifies a clean, absolute path, as the command sees it.
	Access func(path string) Access
	// Masked reports whether a default mask is all that keeps a path from the
	// command. It may be nil.
	Masked func(path string) bool
	// Hides reports whether the caller asked to hide a host path. It may be nil.
	Hides func(path string) bool
	// Home is the caller's home directory on the host.
	Home string
	// PrivateHome is the command's own home directory, if grants beneath Home appear in it.
	PrivateHome string
	// Workspace is the workspace's path on the host, if there is one.
	Workspace string
	// MovedTo is where the command sees the workspace, if that is another path.
	MovedTo string
	// CopyOnWrite says that writes to the workspace must not reach the host.
	CopyOnWrite bool
}

const (
	// maxWants limits the memory that a command can make the caller use to a few MiB.
	maxWants = 512
	// maxListed leaves most of a result's list of denials for other kinds of denial.
	maxListed = 32
)

// Explainer collects what one command wanted. It is safe for concurrent use.
type Explainer struct {
	policy Policy

	mu     sync.Mutex
	wants  []want // in order of first sight
	more   int    // calls that did not fit in wants
	unread int    // calls of processes whose memory could not be read
	// made has the host paths for what the command made in its private home: true for a file.
	made map[string]bool
}

// New returns an Explainer that has seen nothing.
func New(p Policy) *Explainer { return &Explainer{policy: p, made: map[string]bool{}} }

func (e *Explainer) record(w want) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.wants {
		if old := &e.wants[i]; old.target == w.target && old.remedy == w.remedy {
			old.absorb(w)
			return
		}
	}
	if len(e.wants) == maxWants {
		e.more++
		return
	}
	e.wants = append(e.wants, w)
}

// Denials returns what was withheld so far, merged into few grants.
func (e *Explainer) Denials() []spec.Denial {
	e.mu.Lock()
	defer e.mu.Unlock()
	var list []spec.Denial
	more := e.more
	for _, w := range e.merge() {
		if len(list) < maxListed {
			list = append(list, e.denial(w))
		} else {
			more += w.count
		}
	}
	if e.unread > 0 {
		list = append(list, spec.Denial{
			Kind: spec.DeniedPath, Name: "unknown", Count: e.unread,
			Detail: "the caller may not read the memory of a process, so its paths went unchecked",
		})
	}
	if more > 0 {
		list = append(list, spec.Denial{Kind: spec.DeniedMore, Name: "further denials", Count: more})
	}
	return list
}
