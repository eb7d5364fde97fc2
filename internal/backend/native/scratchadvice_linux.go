package native

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/terminals"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file tells a command that has failed whether WithHostScratch would have helped.
//
// Landlock does not say what it refuses, and showing every open to the supervisor would slow every
// command. But a program that is refused a path usually prints it. Those that do not, such as
// sem_open and openpty, use flags that few other opens have, and seccomp can pick those out.

// scratchWants collects the evidence for one command. A nil one collects nothing.
type scratchWants struct {
	s *session

	mu     sync.Mutex
	counts map[string]int // by the result of placeOf
}

// scratchPaths matches the paths in a command's output that may be among those that the option opens.
var scratchPaths = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:^|[^\w./~-])(/(?:tmp|proc|dev/shm|dev/ptmx)[\w./+@%-]*)`)
})

// lacksScratch reports whether WithHostScratch would open anything.
func (e *Engine) lacksScratch() bool {
	return !e.Spec.HostScratch && !e.inForce.Namespaces && e.inForce.Landlock.On()
}

func (s *session) newScratchWants() *scratchWants {
	if !s.e.lacksScratch() {
		return nil
	}
	return &scratchWants{s: s, counts: map[string]int{}}
}

// observe notes an open of a path that is out of reach. Only explain mode shows it the opens that
// read. Most programs try some in /proc and do as well without, so those are no evidence.
func (w *scratchWants) observe(c seccomp.Call) {
	if w == nil {
		return
	}
	name, flags, err := c.Opened()
	if err != nil || flags&os.O_RDWR == 0 || !c.Waiting() {
		return
	}
	if place := w.placeOf(name); place != "" && place != "/proc" {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.counts[place]++
	}
}

// placeOf returns what the option would have to open for a path, or "" if it would not help.
func (w *scratchWants) placeOf(name string) string {
	name = path.Clean(name)
	files := w.s.files
	covers := func(g spec.Grant) bool { return pathname.Within(name, g.Path) }
	inCopy := func(n *view.Node) bool { return pathname.Within(name, n.Source) }
	switch {
	case files.View.Cover(name) != nil, files.InState(name), files.View.Hides(name),
		slices.ContainsFunc(files.View.Copies, inCopy), slices.ContainsFunc(w.s.e.Spec.Landlock.Paths, covers):
		return ""
	case terminals.IsMultiplexer(name):
		return "/dev/ptmx"
	case pathname.Within(name, "/proc") && !slices.Contains(landlock.ProcFiles, name):
		return "/proc"
	}
	// What the host keeps in a directory of its own calls for a grant of just that directory.
	dir := view.ScratchOver(name)
	if entry, _, _ := strings.Cut(strings.TrimPrefix(name, dir+"/"), "/"); dir != "" && name != dir {
		if info, err := os.Stat(dir + "/" + entry); err == nil && info.IsDir() {
			return ""
		}
	}
	return dir
}

// explain adds the denials. Call it for a command that has failed, once its output has ended.
func (w *scratchWants) explain(output string, denials *spec.Denials) {
	if w == nil {
		return
	}
	w.mu.Lock()
	counts := maps.Clone(w.counts)
	w.mu.Unlock()
	for _, match := range scratchPaths().FindAllStringSubmatch(output, -1) {
		if place := w.placeOf(strings.TrimRight(match[1], ".")); place != "" {
			counts[place] = max(counts[place], 1)
		}
	}
	if len(counts) == 0 {
		return
	}
	d := spec.Denial{Kind: spec.DeniedPath, Detail: "without namespaces this is the host's own", Advice: spec.Advice{Kind: spec.ShareScratch}}
	files := w.s.files
	if err := cmp.Or(files.Policy.AdmitsScratch(), checkScratchState(files)); err != nil {
		d.Detail, d.Advice = fmt.Sprint(err), spec.Advice{}
	}
	for _, place := range slices.Sorted(maps.Keys(counts)) {
		d.Name, d.Count = place, counts[place]
		denials.Add(d)
	}
}
