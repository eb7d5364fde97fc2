package cgroup

import (
	"fmt"
	"path"
	"strings"
)

// pin keeps g's processes on the processors in list, unless that is empty.
func (g *Group) pin(list string) error {
	if list == "" {
		return nil
	}
	pl, _ := g.place(cpuset)
	if err := pl.pin(list); err != nil {
		return fmt.Errorf("pin to the processors %q: %w", list, err)
	}
	return nil
}

func (p place) pin(list string) error {
	if err := write(p.dir, "cpuset.cpus", strings.Join(strings.Fields(list), "")); err != nil {
		return err
	}
	if !p.v2 {
		// A new v1 group has no memory nodes, and takes no process until it has some.
		nodes, err := read(path.Dir(p.dir), "cpuset.mems")
		if err != nil {
			return err
		}
		return write(p.dir, "cpuset.mems", nodes)
	}
	// v2 accepts processors that the parent lacks, and then silently uses others.
	asked, err := read(p.dir, "cpuset.cpus")
	if err != nil {
		return err
	}
	granted, err := read(p.dir, "cpuset.cpus.effective")
	if err == nil && granted != asked {
		return fmt.Errorf("the kernel would use %s instead", strings.TrimSpace(granted))
	}
	return err
}
