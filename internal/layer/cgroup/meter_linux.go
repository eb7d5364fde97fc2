package cgroup

import (
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// Meter is a group that counts the CPU time of one command's processes, however they end.
type Meter struct {
	group *Group
	place place
	own   bool // it was made for this, and is not the command's group
}

// meterParent returns where a v1 host lets the caller make groups that only count CPU time.
var meterParent = sync.OnceValues(func() (place, bool) {
	in := readInherited()
	h := in.layout.holder(cpuacct)
	// In a new group of the cpu controller, runtimes would not find the caller's quota.
	if h == nil || h.v2() || in.quota > 0 && h == in.layout.holder(cpu) {
		return place{}, false
	}
	dir, ok := h.directory(h.own)
	return place{dir: dir, uses: []controller{cpuacct}}, ok
})

// NewMeter returns a Meter for the command, or nil if the host offers none without set-up.
func (c *Command) NewMeter(s *spec.Spec) *Meter {
	if c.group != nil {
		// Every v2 group counts, and most v1 hosts mount cpuacct with cpu.
		if i := slices.IndexFunc(c.group.places, func(pl place) bool { return pl.v2 || exists(pl.dir, "cpuacct.usage") }); i >= 0 {
			return &Meter{group: c.group, place: c.group.places[i]}
		}
	}
	parent, ok := meterParent()
	if !ok || !s.On(spec.Cgroup) {
		return nil
	}
	group, err := makeGroup([]place{parent})
	if err != nil {
		return nil
	}
	return &Meter{group: group, place: group.places[0], own: true}
}

// Join adds the step that puts the command in the meter's group. m may be nil.
func (m *Meter) Join(p *plan.Plan) {
	if m != nil && m.own {
		(&Command{group: m.group}).Join(p)
	}
}

// Read returns the time used so far, and the live processes. A group that has been removed has
// neither.
func (m *Meter) Read() (used time.Duration, live []int, err error) {
	if live, err = processesBeneath(m.place.dir); err == nil {
		used, err = m.place.cpuTime()
	}
	if gone(err) {
		return 0, nil, nil
	}
	return used, live, err
}

func processesBeneath(dir string) ([]int, error) {
	list, err := processes(dir)
	for _, child := range children(dir) {
		more, _ := processesBeneath(child) // a nested sandbox may remove its groups at any time
		list = append(list, more...)
	}
	return list, err
}

func (p place) cpuTime() (time.Duration, error) {
	if p.v2 {
		micros, err := readNumber(p.dir, "cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := readNumber(p.dir, "cpuacct.usage", "")
	return time.Duration(nanos), err
}

// Kill kills every process in the meter's group. m may be nil.
func (m *Meter) Kill() {
	if m != nil {
		_ = m.group.Kill() // it fails only if they are slow to exit
	}
}

// Close removes a group that was made for the meter. m may be nil.
func (m *Meter) Close() {
	if m != nil && m.own {
		_ = m.group.Remove() // what stays is swept later
	}
}
