package e2e

import (
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// A Sandbox keeps its view of the host from one Run to the next. Each case changes the host in
// between, and the next Run must see what a new Sandbox does.
func TestRunFollowsTheHostsChanges(t *testing.T) {
	testenv.Program(t, "git")
	const (
		start = `mkdir ../home ../other; git init -q; git init -q ../other; echo kept >.env.tracked; echo old >../home/plain
			git add .; git commit -qm first; printf '[user]\nname = old\n' >../home/.gitconfig; ln -s home/plain ../link`
		look = `cat .env* .git/config sub/.git/config "$1"/link "$1"/home/.ssh/* "$1"/home/.netrc; git config user.name
			for f in .git/hooks/x .git/config sub/.git/config; do test -w $(dirname $f) && echo $f; done; true`
	)
	for name, change := range map[string]string{
		"a new .env":              `echo secret >.env`,
		"a secret in a tracked":   `echo secret >.env.tracked`,
		"a file no longer in git": `git rm -q --cached .env.tracked`,
		"a password for git":      `printf '[remote "a"]\nurl = https://me:secret@a.test/\n' >>.git/config`,
		"a new key":               `mkdir ../home/.ssh; echo secret >../home/.ssh/id; echo secret >../home/.netrc`,
		"the same size and time":  `cp -p ../home/.gitconfig ../was; printf '[user]\nname = new\n' >../home/.gitconfig; touch -r ../was ../home/.gitconfig`,
		"a grant's new target":    `echo new >../elsewhere; ln -sf elsewhere ../link`,
		"another repository":      `mv .git ../was; mv ../other/.git .`,
		"a submodule":             `git init -q sub; printf '[submodule "s"]\npath = sub\n' >.gitmodules`,
		"another workspace":       `cd ..; mv work was; mkdir work; echo secret >work/.env`,
	} {
		t.Run(name, func(t *testing.T) {
			if name != "a new .env" {
				testenv.Slow(t)
				testenv.Heavy(t)
			}
			top := makeTree(t, map[string]string{"work/file": ""})
			onHost(t, top+"/work", start)
			t.Setenv("HOME", top+"/home")
			t.Setenv("PATH", "/usr/bin:/bin")
			t.Setenv("XDG_CONFIG_HOME", "")
			opts := options{sandbox.WithWorkspace(top + "/work"), sandbox.WithReadOnly(top+"/home", top+"/link"), sandbox.WithToolchains()}
			sb := newSandbox(t, opts...)
			time.Sleep(50 * time.Millisecond) // a view of files that have just changed is never kept
			before := output(t, sb, look, top)
			onHost(t, top+"/work", change)
			got, want := runScript(t, sb, look, top), runScript(t, newSandbox(t, opts...), look, top)
			if string(got.Stdout) != string(want.Stdout) || string(got.Stderr) != string(want.Stderr) {
				t.Errorf("before: %s\n\ngot: %s%s\nwant: %s%s", before, got.Stdout, got.Stderr, want.Stdout, want.Stderr)
			}
		})
	}
}
