package main

import "testing"

func TestMessagesNameFlagsAndLeavePathsAlone(t *testing.T) {
	u := newUser(t)
	u.write("policy.toml", "version = 1\nimage.platform = 'linux/arm64'\n")
	for _, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--ro", "/x/WithEnv.go"}, "read-only path: stat /x/WithEnv.go: no such file or directory"},
		{[]string{"--rw", "/x/sandbox.Disabled()"}, "read-write path: stat /x/sandbox.Disabled(): no such file or directory"},
		{[]string{"--env", "=x"}, "--env: a variable has no name"},
		{[]string{"--disk", "1K"}, "--disk: limit 1024 is under 1 MiB"},
		{[]string{"--platform", "linux/arm64"}, "a platform or a pull rule needs an image"},
		{[]string{"--policy", "policy.toml"}, "policy: a platform or a pull rule needs an image"},
	} {
		o := u.run(append(c.flags, "true")...).want(exitFailed)
		if want := "sandbox: " + c.want + "\n"; o.stderr != want {
			t.Errorf("want %q from %v", want, o)
		}
	}
}
