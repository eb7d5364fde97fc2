package main

import (
	"os"
	"testing"
)

func TestSaveThatCannotWorkFailsBeforeTheCommand(t *testing.T) {
	u := userWith(t)
	u.write("root/etc/passwd", "")
	must(t, os.Symlink("nowhere", u.dir+"/dangling"))
	for target, cause := range map[string]string{"/proc/image": "cannot write in /proc", "dangling": "leads nowhere"} {
		u.run("--image", "./root", "--save", target, "true").want(125, "--save: ", cause)
	}
}
