package main

import (
	"reflect"
	"slices"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/policy"
)

// notSettings are the flags that say what one invocation does, and not how its
// sandbox is confined. A policy file has no key for them.
var notSettings = []string{
	"command", "tty", "no-tty", "json", "quiet", "verbose", "policy", "diff", "apply", "skip-ignored", "save", "session",
}

func TestEverySettingFlagReachesAPolicyKey(t *testing.T) {
	checked := 0
	for _, c := range commands {
		if c.name != "run" && c.name != "mcp" {
			continue
		}
		set := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
		c.setup(set)
		set.VisitAll(func(flag *pflag.Flag) {
			checked++
			if got, want := setsAKey(flag.Name), !slices.Contains(notSettings, flag.Name); got != want {
				t.Errorf("%s --%s: sets a policy key: %v, want %v; declare a setting in flags.go, and list any other flag in notSettings",
					c.name, flag.Name, got, want)
			}
		})
	}
	if checked == 0 {
		t.Error("found no flags")
	}
}

// setsAKey reports whether a flag changes a field of an empty Policy, given the
// first sample value that it accepts.
func setsAKey(name string) bool {
	for _, value := range []string{"1", "1s", "seccomp", "KEY@example.test", "example.test=192.0.2.1", "a:/b", "/a:1M"} {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags := newPolicyFlags(set)
		if set.Set(name, value) != nil {
			return false
		}
		p, err := flags.load()
		if err != nil {
			continue
		}
		// These stand for seccomp.allow; see policyFlags.
		p.Seccomp.Allow = append(p.Seccomp.Allow, flags.allowedCalls...)
		return !reflect.DeepEqual(*p, policy.Policy{})
	}
	return false
}
