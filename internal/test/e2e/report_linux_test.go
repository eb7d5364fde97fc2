package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/landlock"
)

func layersOf(t *testing.T, opts ...sandbox.Option) []sandbox.Layer {
	t.Helper()
	sb := newSandbox(t, opts...)
	layers := runCmd(t, sb, sandbox.Command("true")).Layers
	for _, l := range sb.Report().Layers {
		if l.Enforced != slices.Contains(layers, l.Layer) || l.How == "" && l.Cause == "" {
			t.Errorf("the result has %v, and the report %+v", layers, l)
		}
	}
	return layers
}

func TestLayersThatHold(t *testing.T) {
	defaults := []sandbox.Layer{sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp}
	limits, policy := sandbox.WithCgroup(cgroup.Job), sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"*"}})
	off := sandbox.Without(sandbox.Cgroup, sandbox.Egress)
	for name, c := range map[string]struct {
		opts options
		want []sandbox.Layer
	}{
		"by default":            {nil, defaults},
		"naming one":            {options{sandbox.WithLandlock()}, defaults},
		"off after settings":    {options{limits, policy, off}, defaults},
		"off before settings":   {options{off, limits, policy}, defaults},
		"optional and there":    {options{sandbox.Optional(sandbox.Seccomp)}, defaults},
		"optional and not here": {options{sandbox.Optional(sandbox.Landlock), sandbox.WithLandlock(landlock.MinABI(999))}, []sandbox.Layer{sandbox.Namespaces, sandbox.Seccomp}},
		"disabled":              {options{limits, policy, sandbox.Disabled()}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if got := layersOf(t, c.opts...); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestMissingLayerIsAnErrorAndProbeSaysWhy(t *testing.T) {
	newSandbox(t)
	tooNew := sandbox.WithLandlock(landlock.MinABI(999))
	_, err := sandbox.New(tooNew)
	if u := wantUnsupported(t, err, sandbox.Landlock, "999"); !strings.Contains(u.Remedy, "sandbox.Optional(sandbox.Landlock)") {
		t.Errorf("the remedy is %q", u.Remedy)
	}
	report, err := sandbox.Probe(t.Context(), tooNew)
	if err != nil {
		t.Fatal(err)
	}
	if l := report.Layer(sandbox.Landlock); l.Enforced || !strings.Contains(l.Cause, "999") || l.Remedy == "" {
		t.Errorf("%+v", l)
	}
	if len(report.Layers) != 8 || !report.Layer(sandbox.Namespaces).Enforced || !strings.Contains(report.String(), "unavailable") {
		t.Errorf("report:\n%s", report)
	}
}

func TestEnvironmentCountsOnlyWithFromEnv(t *testing.T) {
	t.Setenv("SANDBOX_DISABLE", "1")
	if layersOf(t) == nil {
		t.Error("disabled without FromEnv")
	}
	if got := layersOf(t, sandbox.FromEnv()); got != nil {
		t.Errorf("with FromEnv: %v", got)
	}
	t.Setenv("SANDBOX_DISABLE", "0")
	if layersOf(t, sandbox.FromEnv()) == nil {
		t.Error("disabled by 0")
	}
	t.Setenv("SANDBOX_DISABLE", "maybe")
	if _, err := sandbox.New(sandbox.FromEnv()); err == nil || !strings.Contains(err.Error(), "SANDBOX_DISABLE") {
		t.Errorf("got %v", err)
	}
}
