package spec

import (
	"math"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/cgroup"
)

func TestCheckLimits(t *testing.T) {
	for _, c := range []struct {
		limits cgroup.Limits
		want   string // part of the error
	}{
		{cgroup.Limits{}, ""},
		{cgroup.Job, ""},
		{cgroup.Service, ""},
		{cgroup.Limits{Memory: 1 << 20, CPUs: 0.01, PIDs: 1, Parent: "/a..b/c d"}, ""},
		{cgroup.Limits{Memory: 512}, "at least 1 MiB"},
		{cgroup.Limits{Memory: -1}, "memory limit"},
		{cgroup.Limits{CPUs: 0.001}, "CPU limit"},
		{cgroup.Limits{CPUs: -1}, "CPU limit"},
		{cgroup.Limits{CPUs: math.NaN()}, "CPU limit"},
		{cgroup.Limits{CPUs: math.Inf(1)}, "CPU limit"},
		{cgroup.Limits{PIDs: -1}, "process limit"},
		{cgroup.Limits{PIDs: maxPIDs + 1}, "process limit"},
		{cgroup.Limits{Parent: "jobs"}, "absolute"},
		{cgroup.Limits{Parent: "/jobs/.."}, "absolute"},
		{cgroup.Limits{Parent: "/jobs\n"}, "absolute"},
	} {
		err := CheckLimits(c.limits)
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v, want %q", c.limits, err, c.want)
		}
	}
}
