package main

import (
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestReplacingAGrantInTheHomeIsNotLost(t *testing.T) {
	testenv.Slow(t)
	for _, mode := range []string{"--without=ebpf", "--without=namespaces"} {
		for _, script := range []string{
			`sed -i s/1/2/ ~/conf`, `rm ~/conf && echo 2 >~/conf`, `echo 2 >~/new && mv ~/new ~/conf`, `mv ~/conf ~/old && echo 2 >~/conf`,
			`rm -rf ~/.config/app && mkdir ~/.config/app && echo 2 >~/.config/app/conf`,
			`mv ~/.config ~/old && mkdir -p ~/.config/app && echo 2 >~/.config/app/conf`,
		} {
			u := userWith(t)
			u.write(u.home+"/conf", "1\n")
			u.write(u.home+"/.config/app/conf", "1\n")
			o := u.run(mode, "--rw", "~/conf", "--rw", "~/.config/app", "-c", script)
			if changed := u.shell(`grep -q 2 ~/conf ~/.config/app/conf`).status == 0; changed != (o.status == 0) {
				t.Errorf("the host's file changed: %v, after %v", changed, o)
			}
		}
		u := userWith(t)
		u.write(u.home+"/conf", "1\n")
		u.run(mode, "--rw", "~/conf", "-c", `echo 2 >>~/conf && echo own >~/a && mv ~/a ~/b && rm ~/b`).want(0)
		u.shell(`cat ~/conf`).prints("1\n2\n")
		if o := u.run(mode, "--ro", "~/conf", "-c", `sed -i s/1/3/ ~/conf`); o.status == 0 {
			t.Errorf("an edit of a read-only file seemed to succeed: %v", o)
		}
	}
}

func TestGrantOfTheWholeHomeSaysThatTildeIsPrivate(t *testing.T) {
	u := userWith(t)
	u.run("--rw", "~", "-c", `echo 2 >~/conf`).want(0, "does not reach "+u.home)
	u.run("--ro", "~", "true").want(0).silent()
}
