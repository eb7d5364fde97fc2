package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

const gitUser = "[user]\nname = Me\nemail = me@home.test\n"

// asCaller runs a script on the host, with the settings of the test's home.
func asCaller(t *testing.T, dir, script string) string {
	t.Helper()
	return onHost(t, dir, "unset GIT_CONFIG_GLOBAL GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL\n"+script)
}

func TestGitBehavesAsOutside(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "git")
	home := settingsHome(t, map[string]string{
		".gitconfig": "->dotfiles/git",
		"dotfiles/git": gitUser + "[core]\nautocrlf = input\nsafecrlf = false\nhooksPath = ~/hooks\n[init]\ndefaultBranch = trunk\n[alias]\nfiles = ls-files --eol\n" +
			"[include]\npath = ignoring\n[includeIf \"gitdir:~/work/\"]\npath = ~/at-work\n[includeIf \"gitdir:~/play/\"]\npath = ~/at-play\n",
		"ignoring": "[core]\nexcludesFile = ~/ignored\n", "ignored": "*.private\n",
		"at-work": "[user]\nemail = me@work.test\n", "at-play": "[user]\nemail = me@play.test\n",
		".config/git/config": "[user]\nname = Overridden\n", ".config/git/attributes": "*.raw -text\n",
		"hooks/commit-msg": "#!/bin/sh\necho hooked >>\"$1\"\n",
		"work/r/a.private": "", "work/r/dos.txt": "a\r\n", "work/r/dos.raw": "a\r\n", "work/r/masked": "x\n",
	})
	dir := home + "/work/r"
	asCaller(t, dir, `git init -q; git add masked; git commit -qm first; cp -r . ../twin`)
	const script = `set -e; git add -A; git commit -qm second; git files | grep -v masked; git log -1 --format='%an %ae %B'
		cd $(mktemp -d); git init -q; git branch --show-current; rm -rf "$PWD"`
	want := asCaller(t, home+"/work/twin", script)
	if strings.Contains(want, "private") || !strings.Contains(want, "i/crlf") || !strings.HasSuffix(want, "Me me@work.test second\nhooked\n\ntrunk") {
		t.Fatalf("outside, the result is %q", want)
	}
	cow := sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())
	for name, opts := range map[string][]sandbox.Option{
		"default":       {cow},
		"no namespaces": {cow, sandbox.Without(sandbox.Namespaces)},
		"with a mask":   {cow, sandbox.WithHidden(dir + "/masked")},
		"another user":  {cow, sandbox.WithUser("root")},
	} {
		t.Run(name, func(t *testing.T) {
			wantOutput(t, withSettings(t, opts...), want+"\nNew", script+`; cd; git config --global user.name New; git config user.name`)
		})
	}
	wantOutput(t, withSettings(t, sandbox.WithWorkspace(dir, rootfs.At("/src"))), "me@work.test\nMe", `git config user.email; git config user.name`)
}

func TestGrantedSettingsKeepWhatTheyName(t *testing.T) {
	testenv.Program(t, "git")
	const script = `cd $(mktemp -d); git init -q --template=; touch a b.private; git add -A; git commit -qm m; git log --format=%B --name-only | xargs`
	for name, c := range map[string]struct {
		hooks, include string
		grants         []string
		needsMounts    bool
	}{
		"by ~":                  {"~/hooks", "~/more", []string{"/.gitconfig"}, false},
		"a granted include":     {"~/hooks", "more", []string{"/.gitconfig", "/more"}, false},
		"by host paths":         {"HOME/hooks", "HOME/more", []string{"/.gitconfig"}, true},
		"the home":              {"~/hooks", "more", []string{""}, false},
		"the home and the file": {"~/hooks", "HOME/more", []string{"", "/.gitconfig"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			home := settingsHome(t, map[string]string{
				"more": "[core]\nexcludesFile = ~/lists/ignored\n", "lists/ignored": "*.private\n", "hooks/commit-msg": "#!/bin/sh\necho hooked >>\"$1\"\n",
			})
			config := gitUser + "[core]\nhooksPath = " + c.hooks + "\n[include]\npath = " + c.include + "\n"
			addFiles(t, home, map[string]string{".gitconfig": strings.ReplaceAll(config, "HOME", home)})
			var grants []sandbox.Option
			for _, p := range c.grants {
				grants = append(grants, sandbox.WithReadOnly(home+p))
			}
			for i, m := range modes[:2] {
				sb := withSettings(t, slices.Concat(m.opts, grants)...)
				lost := c.needsMounts && i == 1
				if !lost {
					wantOutput(t, sb, "m hooked a", script)
				}
				if warnsOf(sb, "core.hookspath") != lost || warnsOf(sb, "include.path") != lost {
					t.Errorf("%s: the warnings are %q", m.name, sb.Report().Warnings)
				}
			}
		})
	}
}

func TestSettingsInTheRealHomeKeepWhatTheyName(t *testing.T) {
	testenv.Program(t, "git")
	team := makeTree(t, map[string]string{"config": gitUser})
	home := settingsHome(t, map[string]string{".gitconfig": "[include]\npath = " + team + "/config\n"})
	wantOutput(t, withSettings(t, sandbox.WithReadOnly(home), sandbox.WithEnv("HOME="+home)), "Me", `git config user.name`)
}

func TestGrantedSettingsThatCannotWorkAreSaid(t *testing.T) {
	testenv.Program(t, "git")
	home := settingsHome(t, map[string]string{
		".gitconfig": "[includeIf \"gitdir:~/r/\"]\npath = at-work\n", "at-work": gitUser, "r/": "", ".config/git/ignore": "->../../list", "list": "a\n",
	})
	asCaller(t, home+"/r", `git init -q`)
	sb := withSettings(t, sandbox.WithWorkspace(home+"/r"), sandbox.WithReadOnly(home+"/.gitconfig", home+"/.config/git"))
	wantOutput(t, sb, "", "true")
	if !warnsOf(sb, home+"/at-work") || !warnsOf(sb, home+"/list") {
		t.Errorf("the warnings are %q", sb.Report().Warnings)
	}
}

func TestSigningThatCannotWorkIsSaid(t *testing.T) {
	testenv.Program(t, "git")
	home := settingsHome(t, map[string]string{".gitconfig": gitUser + "[commit]\ngpgSign\n", "r/": ""})
	asCaller(t, home+"/r", `git init -q`)
	sb := withSettings(t, sandbox.WithWorkspace(home+"/r", rootfs.Commits()))
	wantRefused(t, sb, `git commit --allow-empty -m a`)
	wantOutput(t, sb, "", `git -c commit.gpgsign=false commit -q --allow-empty -m a`)
	if !warnsOf(sb, "git -c commit.gpgsign=false commit") {
		t.Errorf("the warnings are %q", sb.Report().Warnings)
	}
	if sb := withSettings(t, sandbox.WithWorkspace(home+"/r")); warnsOf(sb, "gpgsign") {
		t.Error("a sandbox that cannot commit is warned too")
	}
}

func newLFSRepository(t *testing.T) string {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "git-lfs")
	home := settingsHome(t, map[string]string{".gitconfig": gitUser, "r/old.bin": "old"})
	asCaller(t, home+"/r", `git lfs install --skip-repo; git init -q; git lfs track '*.bin'; git add -A; git commit -qm first`)
	return home + "/r"
}

func TestLFSFilesComeBack(t *testing.T) {
	for kind, opts := range workspaceKinds {
		t.Run(kind, func(t *testing.T) {
			dir := newLFSRepository(t)
			sb := withSettings(t, sandbox.WithWorkspace(dir, append(slices.Clone(opts), rootfs.Commits())...), sandbox.WithStateDir(makeTree(t, nil)))
			c := committer{t, openSession(t, sb), dir, len(opts) == 0}
			// Only the store has the first version.
			for _, script := range []string{`yes a | head -c 200000 >a.bin; git add -A; git commit -qm a; echo b >a.bin; git commit -qam b`, `echo c >a.bin; git commit -qam c`} {
				if err := c.try(script); err != nil {
					t.Fatal(err)
				}
			}
			if got := asCaller(t, dir, `git show HEAD~2:a.bin | tail -1; git show HEAD~2:a.bin | git lfs smudge | wc -c; git lfs fsck`); got != "size 200000\n200000\nGit LFS fsck OK" {
				t.Errorf("the host has %q", got)
			}
			forged := ".git/lfs/objects/00/00/" + strings.Repeat("0", 64)
			err := c.try(`mkdir -p .git/lfs/objects/00/00; echo x >` + forged + `; git commit -qm d --allow-empty`)
			if _, errStat := os.Stat(dir + "/" + forged); err == nil || !errors.Is(errStat, os.ErrNotExist) {
				t.Errorf("a file with the wrong content gave %v, and on the host %v", err, errStat)
			}
		})
	}
}

func TestLFSWorksInAReadOnlyRepository(t *testing.T) {
	dir := newLFSRepository(t)
	const stored = `find .git/lfs -type f`
	before := asCaller(t, dir, stored)
	wantOutput(t, withSettings(t, sandbox.WithWorkspace(dir)), "M old.bin\nold",
		`echo new >old.bin; git status --short | cut -c2-; git show HEAD:old.bin | git lfs smudge`)
	if after := asCaller(t, dir, stored); after != before {
		t.Errorf("the host's store became %q", after)
	}
}

func TestGitFromASubdirectory(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct {
		setUp     string
		workspace []rootfs.WorkspaceOption
		opts      []sandbox.Option
	}{
		"default":         {},
		"no namespaces":   {opts: []sandbox.Option{sandbox.Without(sandbox.Namespaces)}},
		"copy-on-write":   {workspace: []rootfs.WorkspaceOption{rootfs.CopyOnWrite()}},
		"linked worktree": {setUp: toLinked},
	} {
		t.Run(name, func(t *testing.T) {
			top := newRepository(t, "", c.setUp)
			opts := append(c.opts, sandbox.WithWorkspace(top+"/d", c.workspace...))
			sb := newSandbox(t, opts...)
			if res := runScript(t, sb, `git --version; cat ../a`); res.ExitCode == 0 || len(res.Denials) > 0 {
				t.Errorf("a command that needs no repository gave %v, with the denials %v", res.Err(), res.Denials)
			}
			for _, d := range runScript(t, sb, `git log | head`).Denials {
				if d.Option == `sandbox.WithReadOnly("`+d.Name+`")` {
					opts = append(opts, sandbox.WithReadOnly(d.Name))
				}
			}
			res := runScript(t, newSandbox(t, opts...), `git log --format=%s; git status --short; echo x >../a`)
			if string(res.Stdout) != "first\n" || hostFile(top+"/a") != "1\n" || len(res.Denials) > 0 {
				t.Errorf("the advice gave %q and %q, with the denials %v", res.Stdout, res.Stderr, res.Denials)
			}
		})
	}
}
