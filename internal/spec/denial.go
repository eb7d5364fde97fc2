package spec

import (
	"slices"
	"sync"
)

// DenialKind says what a Denial is about. It is the public sandbox.DenialKind.
type DenialKind string

// The kinds of Denial.
const (
	DeniedSyscall DenialKind = "syscall"
	DeniedHost    DenialKind = "host"
	DeniedLimit   DenialKind = "limit"
	DeniedPath    DenialKind = "path"
	// DeniedMore stands for all that did not fit in a full list.
	DeniedMore DenialKind = "more"
)

// The names of the limits, in a denial of kind DeniedLimit.
const (
	MemoryLimit  = "memory"
	ProcessLimit = "pids"
	DiskLimit    = "disk"
)

// MaxDenials bounds a list of denials, since a hostile command writes it.
const MaxDenials = 100

// Denial is one thing that a command was refused.
type Denial struct {
	Kind   DenialKind
	Name   string // "ptrace", "example.com:443", "pids", "/opt/data"
	Count  int
	Detail string // why, where Kind and Name do not say
	Advice Advice
}

// Denials collects a bounded list, merging repeats. The zero value is ready,
// and safe for concurrent use.
type Denials struct {
	// Watch, if set before the first Add, hears of each denial. It must not block.
	Watch func(Denial)

	mu   sync.Mutex
	list []Denial
	more int
}

// Add records d. A zero Count counts as one.
func (l *Denials) Add(d Denial) {
	if l.Watch != nil {
		l.Watch(d)
	}
	l.AddQuietly(d)
}

// AddQuietly is Add for a denial that may go in several lists, and that Watch must not repeat.
func (l *Denials) AddQuietly(d Denial) {
	d.Count = max(d.Count, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.list, func(o Denial) bool {
		return o.Kind == d.Kind && o.Name == d.Name && o.Detail == d.Detail
	})
	switch {
	case i >= 0:
		l.list[i].Count += d.Count
	case d.Kind == DeniedMore || len(l.list) == MaxDenials-1:
		l.more += d.Count
	default:
		l.list = append(l.list, d)
	}
}

// List returns the denials so far, in order of first sight.
func (l *Denials) List() []Denial {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := slices.Clone(l.list)
	if l.more > 0 {
		list = append(list, Denial{Kind: DeniedMore, Name: "further denials", Count: l.more})
	}
	return list
}
