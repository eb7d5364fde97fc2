package e2e

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/progress"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

var (
	landlockAlone  = options{sandbox.Without(sandbox.Namespaces)}
	confinedCopies = map[string]options{"namespaces": nil, "Landlock alone": landlockAlone}
	allCopies      = map[string]options{"namespaces": nil, "Landlock alone": landlockAlone, "disabled": {sandbox.Disabled()}}
)

func eachCopy(t *testing.T, kinds map[string]options, test func(t *testing.T, opts options)) {
	for name, opts := range kinds {
		t.Run(name, func(t *testing.T) { test(t, opts) })
	}
}

// copied is a host directory that script has filled, and a state directory for its copies.
type copied struct {
	t           *testing.T
	host, state string
}

func newCopied(t *testing.T, script string) copied {
	t.Helper()
	top := it.TempDir(t)
	c := copied{t, top + "/host", top + "/state"}
	it.Must(t, os.Mkdir(c.host, 0o755))
	scriptIn(t, c.host, "set -e; "+script, nil)
	return c
}

func (c copied) options(opts options, more ...sandbox.Option) options {
	return slices.Concat(opts, more, options{sandbox.WithWorkspace(c.host, rootfs.Copy()), sandbox.WithStateDir(c.state)})
}

func (c copied) open(opts options, more ...sandbox.Option) overlaid {
	c.t.Helper()
	return openOverlaid(c.t, c.options(opts, more...)...)
}

// stateHolds reports whether any file in the state directory holds text.
func (c copied) stateHolds(text string) (found bool) {
	_ = filepath.WalkDir(c.state, func(name string, entry fs.DirEntry, err error) error {
		found = found || err == nil && entry.Type().IsRegular() && strings.Contains(hostFile(name), text)
		return nil
	})
	return found
}

const commitAll = `git -c user.name=t -c user.email=t@example.test commit -qam`

func TestCopyOnWriteIsACopyWhereLandlockConfinesAlone(t *testing.T) {
	c := newCopied(t, "echo host >f")
	s := openOverlaid(t, sandbox.Without(sandbox.Namespaces), sandbox.WithWorkspace(c.host, rootfs.CopyOnWrite()))
	if row := s.sb.Report().Layer(sandbox.Overlay); !row.Enforced || !strings.Contains(row.How, "a copy") {
		t.Errorf("the report has %+v", row)
	}
	s.prints(`echo edited >f; test "$PWD" = `+s.Workdir(), "")
	wantRefused(t, s, `cat "$1/f"`, c.host)
	wantRefused(t, s, `echo lost >"$1/f"`, c.host)
	hostPrints(t, c.host, "cat f", "host")
	s.changed("modified f")

	// Nothing but Landlock keeps commands from the original.
	unconfined := options{sandbox.Without(sandbox.Namespaces), sandbox.Without(sandbox.Landlock)}
	wantOutput(t, c.open(unconfined), "host", `cat "$1/f"`, c.host)
	for name, opts := range map[string]options{
		"nothing confining":      append(unconfined, sandbox.WithWorkspace(c.host, rootfs.CopyOnWrite())),
		"a writable grant above": c.options(landlockAlone, sandbox.WithReadWrite(filepath.Dir(c.host))),
		"a writable grant in it": c.options(landlockAlone, sandbox.WithReadWrite(c.host+"/f")),
		"hidden in another view": c.options(landlockAlone, sandbox.WithReadOnly(filepath.Dir(c.host)), sandbox.WithHidden(c.host+"/f")),
	} {
		if _, err := sandbox.New(opts...); !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("%s: got %v, want a conflict", name, err)
		}
	}
}

func TestCopyIsMountedInTheWorkspacesPlace(t *testing.T) {
	testenv.Heavy(t)
	c := newCopied(t, "mkdir d out; echo host >d/f")
	s := c.open(nil, sandbox.WithReadWrite(c.host+"/out"))
	s.prints("pwd; mv d e; echo direct >out/f", c.host)
	s.changed("deleted d, deleted d/f, added e, added e/f")
	hostPrints(t, c.host, "cat d/f out/f", "host direct")
	wantOutput(t, s.sb, "host", "cat d/f; rm d/f")
	s.shut()
	hostPrints(t, c.state, "ls -A", "")
}

func TestCopyLeavesSecretsOut(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "git")
	eachCopy(t, confinedCopies, func(t *testing.T, opts options) {
		c := newCopied(t, `git init -q; git remote add origin https://me:SECRET-url@example.test/r; echo public-text >f; git add f; `+commitAll+` one
			echo SECRET-env >.env; mkdir keys; echo SECRET-dir >keys/k; echo SECRET-pattern >a.pem`)
		s := c.open(opts, sandbox.WithHidden(c.host+"/keys", "*.pem"))
		s.prints("cat .env a.pem; ls keys; git remote get-url origin; git status --short", "https://example.test/r")
		s.changed("")

		scriptIn(t, c.host, "echo SECRET-later | tee .env.local b.pem keys/l; git remote set-url origin https://me:SECRET-new@example.test/moved", nil)
		it.Must(t, s.Sync(t.Context()))
		s.prints("cat .env.local b.pem; ls keys; git remote get-url origin", "https://example.test/moved")
		cp, err := s.Checkpoint(t.Context())
		it.Must(t, err)
		defer cp.Close()
		if c.stateHolds("SECRET") || !c.stateHolds("public-text") {
			t.Error("the state directory holds a secret, or lacks the rest")
		}
		runScript(t, s, "echo mine >.env.local; rm -rf keys a.pem")
		it.Must(t, s.changed("").Apply(t.Context()))
		hostPrints(t, c.host, "cat .env.local a.pem keys/k", "SECRET-later SECRET-pattern SECRET-dir")

		// A fork gets the masks of its own policy.
		other := newSandbox(t, c.options(opts, sandbox.WithHidden(c.host+"/f"))...)
		fork, err := other.Resume(t.Context(), cp)
		it.Must(t, err)
		overlaid{fork, t, other}.prints("cat f a.pem keys/k", "SECRET-pattern SECRET-dir")
		overlaid{fork, t, other}.changed("")
	})
}

func TestCopyHidesTrackedFilesFromGit(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "git")
	eachCopy(t, confinedCopies, func(t *testing.T, opts options) {
		c := newCopied(t, `git init -q; echo 1 | tee f hidden; git add .; `+commitAll+` one`)
		s := c.open(opts, sandbox.WithHidden(c.host+"/hidden"))
		s.prints(`cat hidden; echo 2 >f; `+commitAll+` two; git show --format= --name-only`, "f")
	})
}

func TestReopenedCopyDoesNotDropAnEditThatIsNowHidden(t *testing.T) {
	testenv.Heavy(t)
	c := newCopied(t, "echo SECRET >f")
	dir := it.TempDir(t) + "/session"
	wide, narrow := newSandbox(t, c.options(landlockAlone)...), newSandbox(t, c.options(landlockAlone, sandbox.WithHidden(c.host+"/f"))...)
	s, err := wide.OpenAt(t.Context(), dir)
	it.Must(t, err)
	output(t, s, "echo edit >>f")
	it.Must(t, s.Close())
	if _, err := narrow.OpenAt(t.Context(), dir); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
	s, err = wide.OpenAt(t.Context(), dir)
	it.Must(t, err)
	wantOutput(t, s, "SECRET\nedit", "cat f")
}

func TestCopyGivesRootsCommandsNoMoreThanTheOriginal(t *testing.T) {
	testenv.Heavy(t)
	testenv.Root(t)
	eachCopy(t, confinedCopies, func(t *testing.T, opts options) {
		const foreign = `mkdir $1; echo SECRET >$1/in; echo SECRET >$1.shut; echo open >$1.open; chown -R 12345:12345 $1*; chmod 700 $1 $1.shut`
		c := newCopied(t, "set -- early; "+foreign)
		s := c.open(opts)
		scriptIn(t, c.host, "set -- late; "+foreign, nil)
		it.Must(t, s.Sync(t.Context()))
		for _, name := range []string{"early", "late"} {
			wantOutput(t, s, "open", `cat $1.open`, name)
			for _, script := range []string{`cat $1.shut`, `cat $1/in`, `echo >>$1.open`} {
				wantRefused(t, s, script, name)
			}
		}
		s.changed("")
		if c.stateHolds("SECRET") {
			t.Error("the state directory holds a file that commands cannot read")
		}
	})
}

func TestCopyOfALinkedWorktreeLeavesTheRepositoryAlone(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "git")
	eachCopy(t, allCopies, func(t *testing.T, opts options) {
		c := newCopied(t, `git init -q ../main; cd ../main; echo 1 >f; git add f; `+commitAll+` one; git worktree add -q -b side ../host`)
		s := c.open(opts)
		s.prints(`echo 2 >f; `+commitAll+` two; git branch new; git log --format=%s`, "two one")
		cp, err := s.Checkpoint(t.Context())
		it.Must(t, err)
		defer cp.Close()
		fork, err := s.sb.Resume(t.Context(), cp)
		it.Must(t, err)
		overlaid{fork, t, s.sb}.prints(`echo 3 >f; `+commitAll+` three; git log --format=%s`, "three two one")
		s.prints(`git log --format=%s`, "two one")

		scriptIn(t, c.host, "git tag from-host", nil)
		it.Must(t, s.Sync(t.Context()))
		s.prints("git tag", "from-host")
		it.Must(t, s.changed("modified f", rootfs.IncludeGit()).Apply(t.Context(), rootfs.IncludeGit()))
		hostPrints(t, c.host, "git log --all --format=%s; git status --short", "one M f")
	})
}

func TestCopyOfASubmoduleWritesToItself(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "git")
	eachCopy(t, allCopies, func(t *testing.T, opts options) {
		c := newCopied(t, `git init -q ../sub; cd ../sub; echo 1 >f; git add f; `+commitAll+` one
			cd ../host; git init -q; git -c protocol.file.allow=always submodule add -q ../sub inner`)
		c.host += "/inner"
		s := c.open(opts)
		s.prints(`git rm -q f; `+commitAll+` two; ls; git log --format=%s`, "two one")
		hostPrints(t, c.host, "cat f; git log --format=%s", "1 one")
	})
}

func TestCopyCanBeCancelledAndReportsProgress(t *testing.T) {
	testenv.Heavy(t)
	c := newCopied(t, "for i in 1 2 3 4 5 6; do echo 123 >$i; done")
	sb := newSandbox(t, c.options(nil)...)
	var last progress.Copy
	s, err := sb.Open(progress.With(t.Context(), func(p progress.Copy) { last = p }))
	it.Must(t, err)
	if want := (progress.Copy{Files: 7, Bytes: 24, Done: true}); last != want {
		t.Errorf("the last report is %+v, want %+v", last, want)
	}
	it.Must(t, s.Close())

	ctx, cancel := context.WithCancel(t.Context())
	_, err = sb.Open(progress.With(ctx, func(p progress.Copy) {
		if last = p; p.Files == 3 {
			cancel()
		}
	}))
	if !errors.Is(err, context.Canceled) || last.Files != 3 || !last.Done {
		t.Errorf("got %v, after %+v", err, last)
	}
	it.Must(t, sb.Close())
	hostPrints(t, c.state, "ls -A", "")
}

func TestCheckpointOfACopyCostsWhatChanged(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachCopy(t, allCopies, func(t *testing.T, opts options) {
		c := newCopied(t, "head -c 2M /dev/urandom | split -b 4k; head -c 2M /dev/urandom >large; truncate -s 100G sparse")
		s := c.open(opts)
		used := func() int64 {
			usage, err := state.Meter{Unlock: true}.Measure(t.Context(), c.state)
			it.Must(t, err)
			return usage.Bytes
		}
		before := used()
		s.prints("echo edit >xaa; mv large moved", "")
		cp, err := s.Checkpoint(t.Context())
		it.Must(t, err)
		defer cp.Close()
		if added := used() - before; before > 10<<20 || added > 64<<10 {
			t.Errorf("the session took %d bytes, and the checkpoint %d more", before, added)
		}
	})
}

func TestDiskLimitCountsOnlyWhatIsAddedToACopy(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachCopy(t, confinedCopies, func(t *testing.T, opts options) {
		s := newCopied(t, "head -c 16M /dev/urandom >large").open(opts, sandbox.WithDiskLimit(8<<20))
		s.prints("head -c 4M /dev/urandom >more", "")
		res := runScript(t, s, "head -c 200M /dev/urandom >too-much")
		if res.ExitCode == 0 || len(res.Denials) == 0 {
			t.Errorf("beyond the limit: exit %d, denials %v", res.ExitCode, res.Denials)
		}
	})
}

func TestCopyWithAnImage(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{}, nil)
		c := newCopied(t, "echo host >f")
		dir := it.TempDir(t) + "/session"
		sb := newSandbox(t, c.options(nil, sandbox.WithOverlay(img))...)
		open := func() overlaid {
			s, err := sb.OpenAt(t.Context(), dir)
			it.Must(t, err)
			return overlaid{s, t, sb}
		}
		s := open()
		s.prints("pwd; echo one | tee f >/etc/f", "/workspace")
		cp, err := s.Checkpoint(t.Context())
		it.Must(t, err)
		defer cp.Close()
		s.prints("echo two | tee f >/etc/f", "")
		it.Must(t, s.Close())

		s = open()
		s.prints("cat f /etc/f", "two two")
		it.Must(t, s.Restore(t.Context(), cp))
		s.prints("cat f /etc/f", "one one")
		it.Must(t, s.changed("modified f").Apply(t.Context()))
		hostPrints(t, c.host, "cat f", "one")
	})
}

// Without mounts, commands can replace the copy itself, and the directories beside it.
func TestReplacedCopyLeadsNowhere(t *testing.T) {
	testenv.Heavy(t)
	c := newCopied(t, "echo host >f; mkdir ../outside; echo SECRET >../outside/s")
	outside, dir := filepath.Dir(c.host)+"/outside", it.TempDir(t)+"/session"
	sb := newSandbox(t, c.options(landlockAlone)...)
	s, err := sb.OpenAt(t.Context(), dir)
	it.Must(t, err)
	before, err := s.Checkpoint(t.Context())
	it.Must(t, err)
	defer before.Close()
	output(t, s, `cd ..; for d in *; do rm -r $d; ln -s "$1" $d; done`, outside)
	it.Must(t, s.Close())

	s, err = sb.OpenAt(t.Context(), dir)
	it.Must(t, err)
	scriptIn(t, c.host, "echo new >g", nil)
	_ = s.Sync(t.Context()) // it has nowhere to write
	overlaid{s, t, sb}.changed("deleted f")
	after, err := s.Checkpoint(t.Context())
	it.Must(t, err)
	it.Must(t, errors.Join(after.Save(t.Context(), c.state+"/saved"), after.Close(), s.Restore(t.Context(), before)))
	wantOutput(t, s, "host", "cat *")
	hostPrints(t, outside, "ls -A", "s")
	if c.stateHolds("SECRET") {
		t.Error("the checkpoint holds a file from outside")
	}
}

func TestCopySkipsTheStateDirectoryInsideIt(t *testing.T) {
	testenv.Heavy(t)
	eachCopy(t, allCopies, func(t *testing.T, opts options) {
		c := newCopied(t, "mkdir state; echo '*.o' >.gitignore; echo data >moved")
		c.state = c.host + "/state"
		s := c.open(opts)
		it.Must(t, s.Sync(t.Context()))
		s.prints("ls -A state; mkdir out.o; echo 1 >out.o/noise; mv moved out.o/; echo 1 >new", "")
		changes, err := s.UnignoredChanges(t.Context())
		it.Must(t, err)
		it.Must(t, changes.Apply(t.Context()))
		hostPrints(t, c.host, "ls . out.o", ".: new out.o state out.o: moved")
	})
}
