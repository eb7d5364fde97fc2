package namespaces

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/spec"
)

func TestCloneFlags(t *testing.T) {
	const always = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	for _, c := range []struct {
		hostNetwork, hasCgroup bool
		want                   uintptr
	}{
		{false, false, always | unix.CLONE_NEWNET | unix.CLONE_NEWCGROUP},
		{true, false, always | unix.CLONE_NEWCGROUP},
		{false, true, always | unix.CLONE_NEWNET},
	} {
		set := Set{Spec: &spec.Spec{HostNetwork: c.hostNetwork}, User: new(User), HasCgroup: c.hasCgroup}
		if got := set.HelperConfig().Namespaces; got != c.want {
			t.Errorf("%+v: got %#x", c, got)
		}
		// A command gets its cgroup namespace at one time or the other.
		var p plan.Plan
		set.HideCgroups(&p, nil)
		if later := len(p.Names()) > 0; later != c.hasCgroup {
			t.Errorf("%+v: a step makes the cgroup namespace: %v", c, later)
		}
	}
}

func TestDiagnosisGoesByTagAndNotByLabel(t *testing.T) {
	set := Set{Spec: new(spec.Spec), User: &User{}}
	for _, c := range []struct {
		name        plan.Name
		errno       unix.Errno
		hostToBlame bool
	}{
		{plan.Name{Label: "reworded", Tag: mounts.TagPivotRoot}, unix.EINVAL, true},
		{plan.Name{Label: "pivot_root"}, unix.EINVAL, false},
		{plan.Name{Label: "reworded", Tag: mounts.TagOpenSource}, unix.EACCES, false},
		{plan.Name{Label: "open /x"}, unix.EACCES, true},
	} {
		err := set.DiagnoseStep(&client.StepError{Name: c.name, Errno: c.errno})
		if spec.Lacks(err, spec.Namespaces) != c.hostToBlame {
			t.Errorf("%+v, %v: got %v", c.name, c.errno, err)
		}
	}
}
