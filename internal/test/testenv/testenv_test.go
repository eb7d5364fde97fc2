package testenv

import (
	"os"
	"testing"
)

// recorder notes a skip or a failure without ending the real test.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) Skip(...any)           { r.note("skip") }
func (r *recorder) Skipf(string, ...any)  { r.note("skip") }
func (r *recorder) Fatalf(string, ...any) { r.note("fail") }

func (r *recorder) note(outcome string) {
	if r.outcome == "run" {
		r.outcome = outcome
	}
}

func TestGates(t *testing.T) {
	lacksKVM := func(t testing.TB) { Lacks(t, "kvm", "there is no /dev/kvm") }
	for _, c := range []struct {
		name         string
		gate         func(testing.TB)
		slow, strict string // "" leaves the variable unset
		want         string
	}{
		{"slow test in a plain run", Slow, "", "", "skip"},
		{"slow test on request", Slow, "1", "", "run"},
		{"slow test in a strict run", Slow, "", "kvm", "run"},
		{"slow test in a strict run that may skip it", Slow, "", "kvm,slow", "skip"},
		{"need in a plain run", lacksKVM, "", "", "skip"},
		{"listed need", lacksKVM, "", "root,kvm", "skip"},
		{"unlisted need", lacksKVM, "", "none", "fail"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name, value := range map[string]string{SlowVar: c.slow, StrictVar: c.strict} {
				t.Setenv(name, value)
				if value == "" {
					os.Unsetenv(name)
				}
			}
			r := &recorder{TB: t, outcome: "run"}
			c.gate(r)
			if r.outcome != c.want {
				t.Errorf("got %s, want %s", r.outcome, c.want)
			}
		})
	}
}
