package explain

import (
	"fmt"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// remedy is what the user can do about a want.
type remedy uint8

const (
	grant       remedy = iota // grant the target
	writableGit               // make a read-only .git directory writable
	// For the rest no option is suggested, and the denial says why.
	credential    // the path is one of the caller's secrets
	hidden        // the caller asked to hide it
	tooBroad      // the grant would expose much else
	moved         // the grant would reach the workspace by its host path, without its masks
	writesThrough // the grant would bypass copy-on-write
	masked        // a default mask covers it
	notAtHome     // it is visible at its host path, but not beneath ~
)

// want is a path that the command tried to use and could not. Each becomes one
// denial.
type want struct {
	target  string // what to grant
	example string // a path that the command asked for
	remedy  remedy
	write   bool
	looked  bool // only looked at, never opened
	count   int
}

// absorb adds another want at or beneath w's target.
func (w *want) absorb(o want) {
	if o.write && !w.write || w.looked && !o.looked {
		w.example = o.example
	}
	w.write, w.looked = w.write || o.write, w.looked && o.looked
	w.count += o.count
}

// siblings is how many wanted directories with one parent make it better to suggest
// that parent.
const siblings = 4

// merge returns the wants, less those that another covers.
func (e *Explainer) merge() []want {
	wants := e.keepWritable(slices.Clone(e.wants))
	// Drop each directory that was only looked at on the way to another want.
	wants = slices.DeleteFunc(wants, func(w want) bool {
		return w.looked && w.remedy == grant && w.example == w.target && slices.ContainsFunc(e.wants, func(o want) bool {
			return o.target != w.target && pathname.Within(o.target, w.target)
		})
	})
	for {
		wants = fold(wants)
		parent, ok := e.crowded(wants)
		if !ok {
			return wants
		}
		for i, w := range wants {
			if w.liftable() && path.Dir(w.target) == parent {
				wants[i].target = parent
			}
		}
	}
}

// liftable reports whether w may be replaced by a grant of its parent. Write access
// is never widened just to shorten the list.
func (w want) liftable() bool { return w.remedy == grant && !w.write }

// crowded returns a directory that has enough children wanted for reading to be
// suggested in their place.
func (e *Explainer) crowded(wants []want) (string, bool) {
	children := map[string]int{}
	for _, w := range wants {
		if !w.liftable() {
			continue
		}
		parent := path.Dir(w.target)
		children[parent]++
		if children[parent] == siblings && !e.broad(parent, read) && !e.holdsMade(parent) {
			return parent, true
		}
	}
	return "", false
}

// fold joins each grant to another that covers it, if there is one.
func fold(wants []want) []want {
	covers := func(a, b want) bool {
		return a.remedy == grant && b.remedy == grant && pathname.Within(b.target, a.target) && (a.write || !b.write)
	}
	for i := len(wants) - 1; i >= 0; i-- {
		for j := range wants {
			if j != i && covers(wants[j], wants[i]) {
				wants[j].absorb(wants[i])
				wants = slices.Delete(wants, i, i+1)
				break
			}
		}
	}
	return wants
}

// unmaskAdvice goes into a denial's text rather than its Advice, so that a program
// that follows all advice automatically never exposes a secret.
func unmaskAdvice() string {
	return fmt.Sprintf("%s lifts its mask, and grants nothing more", spec.WithUnmasked)
}

func (e *Explainer) denial(w want) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedPath, Name: w.target, Count: w.count}
	allow := spec.AllowRead
	d.Detail = "read"
	if w.write {
		allow = spec.AllowWrite
		d.Detail = "write"
	}
	if w.example != w.target {
		// Quoted, since the command chose the name and a terminal will show it.
		d.Detail += fmt.Sprintf(" %q", w.example)
	}
	switch w.remedy {
	case grant:
		d.Advice = spec.Advice{Kind: allow, Name: w.target}
		return d
	case writableGit:
		if e.isWorkspaceGit(w.target) {
			d.Advice = spec.Advice{Kind: spec.AllowGitWrite, Name: e.policy.Workspace}
			return d
		}
		d.Advice = spec.Advice{Kind: allow, Name: w.target}
		return d
	case moved:
		d.Detail += fmt.Sprintf(": the workspace is at %q inside, and no grant should bypass that", e.policy.MovedTo)
	case writesThrough:
		d.Detail += ": a writable grant here would write through the copy-on-write workspace to the host"
	case credential:
		d.Detail += ": kept out on purpose, since it may be a credential"
		if e.masked(w.target) {
			d.Detail += "; " + unmaskAdvice()
		}
	case masked:
		d.Detail += ": a read-only placeholder for the host's file; " + unmaskAdvice()
	case notAtHome:
		d.Detail += ": ~ inside is a private directory; have the command use this path, which it can reach"
	case hidden:
		d.Detail += ": hidden by the policy"
	case tooBroad:
		d.Detail += ": its directory holds too much else to grant; have the command use a directory of its own"
	}
	return d
}
