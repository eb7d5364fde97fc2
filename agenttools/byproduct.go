package agenttools

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/agent/shellstate"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/ignore"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// weight says what a change means to undo.
type weight int

const (
	unchanged weight = iota
	// byProduct is what a build or a test run leaves behind without being asked to.
	byProduct
	meant
)

// weighChange returns the greatest weight of what differs between two marks. What cannot be
// compared counts as meant, so that undo never passes over it. call is nil if none was running.
func (s *Set) weighChange(ctx context.Context, from, to *mark, call *step) weight {
	list, err := s.compare(ctx, from, to)
	if err != nil {
		return meant
	}
	if call == nil {
		list = s.withoutHostsEdits(ctx, list)
	}
	most, edits := unchanged, call != nil && call.edits
	if s.inner.Virtual { // a survey does not see everything
		most = byProduct
		if edits {
			return meant
		}
	}
	judge := s.newJudge(ctx)
	for i := 0; i < len(list) && most != meant; i++ {
		most = max(most, judge.weigh(judge.place(list[i])))
	}
	if edits && most != unchanged {
		return meant
	}
	return most
}

// withoutHostsEdits drops the workspace's paths that are now as the host has them. A Sync has
// brought those in, and no work is lost with them.
func (s *Set) withoutHostsEdits(ctx context.Context, list []checkpoint.Difference) []checkpoint.Difference {
	inWorkspace := func(d checkpoint.Difference) bool { return d.Area == checkpoint.InWorkspace }
	if !slices.ContainsFunc(list, inWorkspace) {
		return list
	}
	set, err := s.ownChanges(ctx)
	if err != nil {
		return list
	}
	defer set.Close()
	versions := set.Versions()
	return slices.DeleteFunc(list, func(d checkpoint.Difference) bool { return inWorkspace(d) && versions[d.Name] == "" })
}

// judge tells by-products from other changes, by the ignore files as they are now.
type judge struct {
	workdir  string
	home     func() string
	ignoring *ignore.Ignorer
}

func (s *Set) newJudge(ctx context.Context) *judge {
	workdir := s.session.Workdir()
	return &judge{
		workdir: workdir,
		home: func() string {
			home, _ := s.inner.Backend.Home(ctx) // without one, nothing lies in it
			return home
		},
		ignoring: ignore.NewIgnorer(func(name string, limit int64) []byte {
			var text bytes.Buffer
			_ = s.inner.Backend.ReadFile(ctx, "./"+name, &text, limit) // most directories have no such file
			return text.Bytes()
		}),
	}
}

// place moves a file of an image to the area that it serves as.
func (j *judge) place(d checkpoint.Difference) checkpoint.Difference {
	if d.Area != checkpoint.InImage {
		return d
	}
	full := "/" + d.Name
	if rest, ok := pathname.Cut(full, j.home()); ok && rest != "" && len(j.home()) > 1 {
		d.Area, d.Name = checkpoint.InHome, rest[1:]
	} else if rest, ok := pathname.Cut(full, j.workdir); ok && rest != "" && j.workdir != "/" {
		d.Area, d.Name = checkpoint.InWorkspace, rest[1:]
	} else if slices.ContainsFunc([]string{"/tmp", "/var/tmp", "/run", "/var/cache", "/var/log"}, func(dir string) bool { return pathname.Within(full, dir) }) {
		d.Area = checkpoint.InTemp
	}
	return d
}

// caches are the directories that test runners and linters fill in projects that may not ignore them.
var caches = []string{"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".gradle", ".cache"}

func cacheInHome(name string, isDir bool) bool {
	top, _, nested := strings.Cut(name, "/")
	return (nested || isDir) && (strings.HasPrefix(top, ".") || name == "go" || pathname.Within(name, "go/pkg"))
}

func (j *judge) weigh(d checkpoint.Difference) weight {
	switch {
	case d.Area == checkpoint.InHome && strings.HasPrefix(d.Name, shellstate.File):
		return unchanged
	case d.Area == checkpoint.InTemp,
		slices.ContainsFunc(strings.Split(d.Name, "/"), func(part string) bool { return slices.Contains(caches, part) }),
		d.Area == checkpoint.InHome && cacheInHome(d.Name, d.Dir) && (!d.Removed || strings.Contains(d.Name, "/")):
		return byProduct
	case d.Area == checkpoint.InGit, slices.Contains(strings.Split(d.Name, "/"), ".git"):
		// Even git status rewrites the index.
		if base := path.Base(d.Name); base == "index" || strings.HasPrefix(base, "sharedindex.") {
			return byProduct
		}
	case d.Area == checkpoint.InWorkspace:
		// Builds delete files inside their output directory, but only on request all of it.
		if ignored := j.ignoring.Outermost(d.Name, d.Dir); ignored != "" && (!d.Removed || ignored != d.Name) {
			return byProduct
		}
	}
	return meant
}
