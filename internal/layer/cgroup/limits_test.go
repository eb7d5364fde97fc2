package cgroup

import (
	"math"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/cgroup"
)

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		limits Limits
		want   string // part of the error
	}{
		{Limits{}, ""},
		{Limits(cgroup.Job), ""},
		{Limits(cgroup.Service), ""},
		{Limits{Memory: 1 << 20, CPUs: 0.01, PIDs: 1, Parent: "/a..b/c d"}, ""},
		{Limits{Memory: 512}, "at least 1 MiB"},
		{Limits{Memory: -1}, "memory limit"},
		{Limits{CPUs: 0.001}, "CPU limit"},
		{Limits{CPUs: -1}, "CPU limit"},
		{Limits{CPUs: math.NaN()}, "CPU limit"},
		{Limits{CPUs: math.Inf(1)}, "CPU limit"},
		{Limits{PIDs: -1}, "process limit"},
		{Limits{PIDs: maxPIDs + 1}, "process limit"},
		{Limits{Parent: "jobs"}, "absolute"},
		{Limits{Parent: "/jobs/.."}, "absolute"},
		{Limits{Parent: "/jobs\n"}, "absolute"},
	} {
		err := c.limits.Validate()
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v, want %q", c.limits, err, c.want)
		}
	}
}
