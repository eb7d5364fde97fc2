package changes

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	testenv.Program(t, "git")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=/nonexistent", "GIT_CONFIG_NOSYSTEM=1", "GIT_OPTIONAL_LOCKS=0",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.test", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.test",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// committed returns an overlay whose upper layer has a new commit, and a hook.
func committed(t *testing.T) *overlayDirs {
	l := overlay(t, files{"a": "1\n"}, nil)
	shell(t, l.Lower, `git init -q -b main --template=; git add .; git commit -qm first; cp -a . `+l.Upper)
	shell(t, l.Upper, `echo 2 >a; git commit -qam second; mkdir .git/hooks; echo planted >.git/hooks/x`)
	l.open()
	return l
}

const (
	gitState     = `git fsck --no-dangling; git log --format=%s; git status --short; find . -name '*.lock' -o -name '*sandbox-*' -o -name hooks`
	beforeCommit = "first"
	afterCommit  = "second\nfirst"
)

// A guest's changes arrive as a stream, which has no times and no baseline.
func TestCommitsLandFromAGuest(t *testing.T) {
	testenv.Heavy(t)
	for host, want := range map[string]string{
		"true": afterCommit, "git pack-refs --all": afterCommit, "git commit -q --allow-empty -m host; git gc -q": "host\nfirst",
	} {
		l := committed(t)
		var stream bytes.Buffer
		it.Must(t, l.scan().Export(t.Context(), &stream))
		shell(t, l.Lower, host)
		set, err := Import(t.Context(), &stream, Source{Lower: l.Lower, Target: l.Lower, Since: l.Since, Ledger: new(Ledger), Temp: l.Temp})
		it.Must(t, err)
		set.IncludeCommits()
		if left := set.LeftOut(); len(left.Repositories) != 1 {
			t.Errorf("%s: before Apply, %q are left out", host, left.Repositories)
		}
		err = set.Apply(t.Context(), Options{})
		_, conflict := errors.AsType[*ConflictError](err)
		if got := shell(t, l.Lower, gitState); got != want || conflict != (want != afterCommit) {
			t.Errorf("%s: Apply gave %v, and left %q", host, err, got)
		}
		if left := set.LeftOut(); left.Len() == 0 || (len(left.Repositories) == 0) != (err == nil) {
			t.Errorf("%s: after Apply, %d files and %q are left out", host, left.Len(), left.Repositories)
		}
	}
}

// The index that has landed is not the guest's, byte for byte, and no base of it is kept.
func TestAGuestStagesAfterItsCommitHasLanded(t *testing.T) {
	testenv.Heavy(t)
	l, ledger := committed(t), new(Ledger)
	original := it.TempDir(t)
	shell(t, l.Lower, `cp -a . `+original)
	for _, script := range []string{`true`, `echo 3 >a; git add a`} {
		shell(t, l.Upper, script)
		var stream bytes.Buffer
		inGuest, err := Scan(t.Context(), Source{Lower: original, Upper: l.Upper})
		it.Must(t, err)
		it.Must(t, inGuest.Export(t.Context(), &stream))
		set, err := Import(t.Context(), &stream, Source{Lower: l.Lower, Target: l.Lower, Since: l.Since, Ledger: ledger, Temp: l.Temp})
		it.Must(t, err)
		set.IncludeCommits()
		it.Must(t, set.Apply(t.Context(), Options{}))
	}
	if got := shell(t, l.Lower, gitState); got != afterCommit+"\nM  a" {
		t.Errorf("the host has %q", got)
	}
}

func TestCommitsShareApplysTransaction(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, stop := range map[string]func(l *overlayDirs, n int) bool{
		"killed": func(l *overlayDirs, n int) bool { return l.killAt(n, false) },
		"failed": func(l *overlayDirs, n int) bool {
			set := l.scan()
			set.IncludeCommits()
			reached, err := failAt(n, syscall.ENOSPC, false, func() error { return set.Apply(l.Context(), Options{}) })
			if err == nil { // a failure to tidy up after a success leaves the staging directory for the user
				shell(t, l.Lower, "rm -rf .sandbox-*"+committedSuffix)
			}
			return reached
		},
	} {
		t.Run(name, func(t *testing.T) {
			outcomes := map[string]bool{}
			for n, reached := 0, true; reached; n += 2 {
				l := committed(t)
				reached = stop(l, n)
				found, err := Prepare(t.Context(), l.Lower, l.Temp)
				got := shell(t, l.Lower, gitState)
				if err != nil || found.Unknown != nil || got != beforeCommit && got != afterCommit {
					t.Fatalf("at write %d: %+v, %v, and the repository has %q", n, found, err, got)
				}
				outcomes[got] = true
			}
			if len(outcomes) != 2 {
				t.Errorf("the only outcome was %v", outcomes)
			}
		})
	}
}
