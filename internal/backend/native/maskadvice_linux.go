package native

import (
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file tells a command that it has read a mask in place of a file.
//
// That read succeeds, and a filter cannot tell its open from any other. But each mask is a file
// of the sandbox's own, so inotify hears of it, at no cost to other opens.

const (
	maxWatchedMasks = 256
	// maxMaskWatches leaves most of a user's inotify instances, 128 by default, to other programs.
	maxMaskWatches = 32
)

var maskWatches atomic.Int32

// maskWatch watches one sandbox's masks. A nil one watches nothing.
type maskWatch struct {
	masks []*view.Node // in the order of their watch descriptors, which count from 1

	mu     sync.Mutex
	events *os.File   // nil once closed
	alive  []*process // the commands that may still have processes, oldest first
}

// watchMasks adds the steps that start the watch. They have to follow set-up's last open.
func (s *session) watchMasks(p *plan.Plan) {
	if !s.namesProtections() {
		return
	}
	w := new(maskWatch)
	for _, n := range s.files.View.Nodes {
		if isMask(n) && !n.Mode.IsDir() && s.callerShows(n.Path) && len(w.masks) < maxWatchedMasks {
			w.masks = append(w.masks, n)
		}
	}
	if len(w.masks) == 0 || !w.open() {
		return
	}
	s.masks = w
	events := p.File(w.events)
	var steps []plan.Step
	for _, n := range w.masks {
		step := p.Call("watch the mask "+n.Path, unix.SYS_INOTIFY_ADD_WATCH, events, p.String(n.Path), plan.Int(unix.IN_OPEN|unix.IN_DONT_FOLLOW))
		steps = append(steps, step.Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ENOSPC))
	}
	for _, step := range steps {
		step.SkipToHere() // after a failure, later descriptors would not match their masks
	}
}

func isMask(n *view.Node) bool { return n.Kind == view.Empty && (n.Credential || !n.Implied) }

// callerShows reports whether a path lies in the workspace or a grant. The other masks are in
// toolchains, whose tools look for credentials at every start.
func (s *session) callerShows(name string) bool {
	return s.inWorkspace(name) || slices.ContainsFunc(s.files.Policy.Spec.Grants, func(g spec.Grant) bool {
		n := s.files.View.Granted(g.Path)
		return n != nil && pathname.Within(name, n.Path) || g.At != "" && pathname.Within(name, g.At)
	})
}

func (s *session) inWorkspace(name string) bool {
	w := s.files.View.Workspace
	return w != nil && pathname.Within(name, w.Path)
}

// open reports whether it got an inotify instance. A command runs as well without.
func (w *maskWatch) open() bool {
	if maskWatches.Add(1) <= maxMaskWatches {
		if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
			w.events = os.NewFile(uintptr(fd), "inotify")
			return true
		}
	}
	maskWatches.Add(-1)
	return false
}

func (w *maskWatch) close() {
	w.update(func() {
		_ = w.events.Close()
		w.events = nil
		maskWatches.Add(-1)
	})
}

// enter is for a command that is about to start, and leave for one whose last process has ended.
func (w *maskWatch) enter(p *process) { w.update(func() { w.alive = append(w.alive, p) }) }

func (w *maskWatch) leave(p *process) {
	w.update(func() { w.alive = slices.DeleteFunc(w.alive, func(o *process) bool { return o == p }) })
}

// poll settles the watch now and then until it closes, for a caller who hears of denials as
// they happen.
func (w *maskWatch) poll() {
	const interval = 250 * time.Millisecond
	w.update(func() { time.AfterFunc(interval, w.poll) })
}

// settle charges the opens so far.
func (w *maskWatch) settle() { w.update(func() {}) }

// update charges the opens so far to the commands that were alive for them, and then calls change.
func (w *maskWatch) update(change func()) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.events == nil {
		return
	}
	// One read takes a bounded share of a flood. The rest is dropped, lest a later command get it.
	const maxQueued = 16384
	var buf [256 * unix.SizeofInotifyEvent]byte
	opened := make([]bool, len(w.masks))
	for range maxQueued / 256 {
		n, _ := unix.Read(int(w.events.Fd()), buf[:])
		if n <= 0 {
			break
		}
		// An event on a file has no name after it.
		for event := range slices.Chunk(buf[:n], unix.SizeofInotifyEvent) {
			i, mask := int(int32(binary.NativeEndian.Uint32(event)))-1, binary.NativeEndian.Uint32(event[4:])
			if mask&unix.IN_OPEN != 0 && i >= 0 && i < len(opened) {
				opened[i] = true
			}
		}
	}
	for i, n := range w.masks {
		if opened[i] {
			w.charge(n)
		}
	}
	change()
}

// charge gives the denial to whoever opened a mask. inotify does not say who did. So of several
// commands, it goes to those whose arguments name the file, or else to the newest.
func (w *maskWatch) charge(n *view.Node) {
	d := maskDenial(n, "read as empty")
	suspects := w.alive
	if len(suspects) > 1 {
		d = maskDenial(n, "read as empty, by this command or one that ran beside it")
		suspects = slices.DeleteFunc(slices.Clone(suspects), func(p *process) bool {
			return !slices.ContainsFunc(p.Args, func(arg string) bool { return strings.Contains(arg, path.Base(n.Path)) })
		})
		if len(suspects) == 0 {
			suspects = w.alive[len(w.alive)-1:]
		}
	}
	for _, p := range suspects {
		if n.Implied && p.s.inWorkspace(n.Path) {
			p.denials.Add(d)
		} else {
			p.probes.Add(d) // the caller expects this mask, or tools merely look for the file
		}
	}
}

// maskDenial names the cure only in words, so that a program that follows all advice never
// exposes a secret.
func maskDenial(n *view.Node, what string) spec.Denial {
	why := fmt.Sprintf("hidden by %s", spec.WithHidden)
	if n.Implied {
		why = fmt.Sprintf("masked because it may hold secrets; %s with its path shows it", spec.WithUnmasked)
	}
	if n.Implied && n.InMount {
		why = fmt.Sprintf("masked because it may hold secrets; %s with the host's path, %s, shows it", spec.WithUnmasked, n.Source)
	}
	return spec.Denial{Kind: spec.DeniedPath, Name: n.Path, Detail: what + ": " + why}
}
