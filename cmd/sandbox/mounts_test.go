package main

import (
	"reflect"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/policy"
)

func TestMountFlags(t *testing.T) {
	load := func(args ...string) (*policy.Policy, error) {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags := newPolicyFlags(set)
		if err := set.Parse(args); err != nil {
			return nil, err
		}
		p, err := flags.load()
		if err == nil {
			_, err = p.Options(t.Context())
		}
		return p, err
	}
	p, err := load("--mount", "old:/t/", "--mount", "a:b,c:/x:ro", "--mount", "ro:/y:rw", "--tmpfs", "/t:size=1M",
		"--add-host", "a=::1", "--add-host", "b:[::1]", "--add-host", " c = 127.0.0.1 ")
	want := policy.Files{
		Mounts: []policy.Mount{{Source: "a:b,c", Target: "/x", ReadOnly: true}, {Source: "ro", Target: "/y"}},
		Tmpfs:  []policy.Tmpfs{{Target: "/t", Size: 1 << 20}},
	}
	if err != nil || !reflect.DeepEqual(p.Files, want) {
		t.Errorf("got %+v, %v", p, err)
	}
	for _, arg := range []string{
		"--mount=a", "--mount=:/b", "--mount=a:b", "--mount=a:/b:z", "--mount=a:ro", "--tmpfs=/t", "--tmpfs=/t:0", "--tmpfs=/t:big",
		"--add-host=db", "--add-host=db=host-gateway",
	} {
		if _, err := load(arg); err == nil {
			t.Errorf("took %s", arg)
		}
	}
}
