package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

var gitIdentity = sandbox.WithEnv(
	"GIT_AUTHOR_NAME=i", "GIT_AUTHOR_EMAIL=i@example.test", "GIT_COMMITTER_NAME=i", "GIT_COMMITTER_EMAIL=i@example.test")

// committer is a session under rootfs.Commits, in a repository with one commit on main.
type committer struct {
	*testing.T
	*sandbox.Session
	dir    string
	direct bool
}

// workspaceKinds are the workspaces from which commits come back.
var workspaceKinds = map[string][]rootfs.WorkspaceOption{
	"direct":        nil,
	"copy-on-write": {rootfs.CopyOnWrite()},
	"copy":          {rootfs.Copy()},
}

const toLinked = `git checkout -q --detach; git worktree add -q ../linked main; cd ../linked`

// newRepository runs setUp on the host, and returns the directory that it ends in.
func newRepository(t *testing.T, initFlags, setUp string) string {
	testenv.Program(t, "git")
	dir := makeTree(t, map[string]string{"clone/a": "1\n", "clone/d/b": "1\n"})
	return onHost(t, dir+"/clone", "git init -q -b main "+initFlags+"; git add .; git commit -qm first\n"+setUp+"\npwd")
}

func newCommitter(t *testing.T, dir string, opts ...rootfs.WorkspaceOption) committer {
	workspace := sandbox.WithWorkspace(dir, append(slices.Clone(opts), rootfs.Commits())...)
	sb := newSandbox(t, workspace, gitIdentity, sandbox.WithStateDir(makeTree(t, nil)))
	return committer{t, openSession(t, sb), dir, len(opts) == 0}
}

func eachKind(t *testing.T, initFlags, setUp string, test func(committer)) {
	for kind, opts := range workspaceKinds {
		t.Run(kind, func(t *testing.T) { test(newCommitter(t, newRepository(t, initFlags, setUp), opts...)) })
	}
}

// try runs a script that has to succeed, and returns why its work could not land.
func (c committer) try(script string) error {
	c.Helper()
	res, err := c.Session.Run(c.Context(), sandbox.Shell("set -e\n"+script))
	if res == nil {
		c.Fatalf("%s: %v", script, err)
	} else if res.ExitCode != 0 {
		c.Fatalf("%s: %v\n%s", script, res.Err(), res.Stderr)
	}
	if c.direct || err != nil {
		return err
	}
	return c.apply()
}

func (c committer) apply(opts ...rootfs.ChangeOption) error {
	changes, err := c.Changes(c.Context())
	if err != nil {
		return err
	}
	defer changes.Close()
	return changes.Apply(c.Context(), opts...)
}

func (c committer) land(script string) {
	c.Helper()
	if err := c.try(script); err != nil {
		c.Fatalf("%s: %v", script, err)
	}
	c.wantSound()
}

// tryAround runs a script on the host, after one inside and before that one's work lands.
func (c committer) tryAround(inside, host string) error {
	c.Helper()
	p, _ := startReady(c.Context(), c.T, c.Session, sandbox.Shell("set -e\n"+inside+"\necho ready; until [ -e /tmp/go ]; do sleep 0.01; done; rm /tmp/go"))
	onHost(c, c.dir, host)
	if err := c.WriteFile(c.Context(), "/tmp/go", nil, 0o644); err != nil {
		c.Fatal(err)
	}
	if _, err := testbox.Wait(c.T, p); c.direct || err != nil {
		return err
	}
	return c.apply()
}

func (c committer) want(want, script string) {
	c.Helper()
	if got := onHost(c, c.dir, script); got != want {
		c.Errorf("on the host, %s\n got %q\nwant %q", script, got, want)
	}
}

func (c committer) wantSound() {
	c.Helper()
	c.want("", `git fsck --strict --no-dangling 2>&1 | grep -v ^notice: || true
		find "$(git rev-parse --git-common-dir)" . -name '*.lock' -o -name '*sandbox-*'`)
}

func TestCommitsLand(t *testing.T) {
	eachKind(t, "", "", func(c committer) {
		c.land(`echo 2 >a; git commit -qam second`)
		c.want("second\nfirst", `git log --format=%s; git status --short`)
	})
}

func TestGitWorksUnderCommits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, r := range map[string]struct{ flags, setUp string }{
		"plain": {}, "packed": {setUp: "git gc -q"}, "sha256": {flags: "--object-format=sha256"},
		"linked worktree": {setUp: toLinked}, "split index": {setUp: "git config core.splitIndex true; git update-index --index-version 4"},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, r.flags, r.setUp, func(c committer) {
				c.land(`git checkout -qb topic/one; echo 2 >a; ln -s a link; git add .; git commit -qm topic; git tag -am one v1`)
				c.want("topic/one\ntopic\nv1", `git branch --show-current; git log -1 --format=%s; git describe; git status --short`)

				c.land(`git checkout -q main; echo 2 >d/b; git commit -qam second; git checkout -q topic/one; git rebase -q main`)
				c.want("topic\nsecond\nfirst", `git log --format=%s; git status --short`)
				c.want(output(c, c.Session, `git reflog --format=%gs`), `git reflog --format=%gs`)

				c.land(`echo x >a; git stash push -qm x; echo y >a; echo new >n; git stash push -qum y; echo z >a; git stash push -qm z`)
				c.land(`git stash drop -q 'stash@{2}'; git stash drop -q`)
				c.want("On topic/one: y\nnew", `git stash list --format=%gs; git show 'stash^3:n'; git status --short`)

				c.land(`echo 3 >a; git commit -qam third; git branch -m topic; git tag -d v1; git stash clear; git gc -q --prune=now`)
				c.want("refs/heads/main\nrefs/heads/topic\nthird", `git for-each-ref --format='%(refname)'; git log -1 --format=%s; git status --short`)

				c.land(`git branch -m topic/two; echo 4 >a; git add a; echo 5 >later; git add -N later`)
				c.want("topic/two\nM  a\n A later", `git branch --show-current; git status --short`)
			})
		})
	}
}

func TestOnlyHistoryComesBack(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const plant = `git commit -q --allow-empty -m second; git replace HEAD~ HEAD; cd .git; mkdir -p hooks rebase-merge info
		for f in hooks/pre-commit commondir config.worktree objects/info/alternates info/grafts info/attributes shallow \
			rebase-merge/git-rebase-todo MERGE_HEAD; do echo planted >$f; done
		echo '# planted' >>config`
	const planted = `grep -rls planted .git | wc -l; find .git/refs -path '*replace/*' | wc -l`
	eachKind(t, "", "", func(c committer) {
		c.land(plant)
		c.want("0\n0\nsecond", planted+`; git log -1 --format=%s`)
	})
	for kind, opts := range map[string][]rootfs.WorkspaceOption{"WritableGit": {rootfs.WritableGit()}, "IncludeGit": {rootfs.CopyOnWrite()}} {
		t.Run("unlike "+kind, func(t *testing.T) {
			dir := newRepository(t, "", "")
			c := committer{T: t, Session: openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, opts...), gitIdentity)), dir: dir}
			output(t, c.Session, plant)
			if kind == "IncludeGit" {
				if err := c.apply(rootfs.IncludeGit()); err != nil {
					t.Fatal(err)
				}
			}
			c.want("10\n1", planted)
		})
	}
}

func TestCommitsNeverReplaceWhatTheHostMoved(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const hostCommit = `git commit -q --allow-empty -m host`
	const inside = `git commit -q --allow-empty -m inside`
	for name, r := range map[string]struct{ setUp, inside, host string }{
		"loose":              {"", inside, hostCommit},
		"then packed":        {"", inside, hostCommit + "; git gc -q"},
		"always packed":      {"git gc -q", inside, hostCommit + "; git gc -q"},
		"without logs":       {"git config core.logAllRefUpdates false; rm -r .git/logs; git gc -q", inside, hostCommit + "; git gc -q"},
		"packed inside":      {"git gc -q", inside + "; git gc -q", hostCommit},
		"deleted inside":     {"git gc -q", "git update-ref -d refs/heads/main", hostCommit + "; git pack-refs --all"},
		"made on both sides": {"", "git checkout -qb new; " + inside, "git checkout -qb new; " + hostCommit + "; git pack-refs --all"},
		"linked worktree":    {toLinked, inside, hostCommit},
		"stash":              {"", "echo x >n; git stash -qu", "git update-ref --create-reflog -m host refs/stash HEAD; " + hostCommit},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, "", r.setUp, func(c committer) {
				err := c.tryAround(r.inside, r.host)
				if _, ok := errors.AsType[*rootfs.ConflictError](err); !ok {
					c.Fatalf("got %v, want a conflict", err)
				}
				if !c.direct {
					if err := c.Sync(c.Context()); err != nil {
						c.Fatal(err)
					}
					if _, ok := errors.AsType[*rootfs.ConflictError](c.apply()); !ok {
						c.Error("after Sync there is no conflict")
					}
				}
				c.want("host\nfirst", `git log --format=%s`)
				c.wantSound()
			})
		})
	}
}

func TestCommitsLandBesideTheHostsWork(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, r := range map[string]struct{ host, check, want string }{
		"status":       {`touch d/b; git status`, `git status --short`, ""},
		"packing":      {`git pack-refs --all`, `git status --short`, ""},
		"a branch":     {`git branch other; git pack-refs --all`, `git log --format=%s other`, "first"},
		"staged files": {`echo 2 >d/b; git add d/b`, `git status --short`, "M  d/b"},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, "", "git branch old; git gc -q", func(c committer) {
				if err := c.tryAround(`echo 2 >a; git commit -qam second`, r.host); err != nil {
					c.Fatal(err)
				}
				c.land(`git branch -qD old; echo 3 >a; git commit -qm third a`)
				c.want("third\nsecond\nfirst", `git log --format=%s; git branch --list old`)
				c.want(r.want, r.check)
			})
		})
	}
}

func TestCommandsSeeTheHostsCommits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, "", "", func(c committer) {
		for _, script := range []string{"", "git gc -q --prune=now", "git status"} {
			c.land(`echo i >>a; git commit -qam inside; ` + script)
			onHost(c, c.dir, `echo h >>a; git commit -qam host; `+script)
			if err := c.Sync(c.Context()); err != nil {
				c.Fatal(err)
			}
			wantOutput(c, c.Session, "host", `git log -1 --format=%s; git status --short; git fsck --no-dangling`)
		}
		c.want("7", `git rev-list --count HEAD; git status --short`)
	})
}

func TestCommitsThatCannotLandAreKept(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	c := newCommitter(t, newRepository(t, "", ""))
	err := c.tryAround(`git commit -q --allow-empty -m inside`, `touch .git/refs/heads/main.lock`)
	kept, ok := errors.AsType[*spec.Kept](err)
	if !ok || !strings.Contains(err.Error(), "main.lock") {
		t.Fatalf("got %v, want kept work and the lock's name", err)
	}
	c.want("first\ninside", `rm .git/refs/heads/main.lock; git log --format=%s; git fetch -q `+kept.Dir+` main; git log -1 --format=%s FETCH_HEAD`)
	c.land(`git commit -q --allow-empty -m again`)
	c.want("again\nfirst", `git log --format=%s`)
}

func TestALeftLockHidesNoConflict(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	c := newCommitter(t, newRepository(t, "", ""))
	err := c.tryAround(`git commit -q --allow-empty -m inside; touch .git/index.lock`, `git commit -q --allow-empty -m host`)
	if _, kept := errors.AsType[*spec.Kept](err); !kept {
		t.Errorf("got %v, want kept work", err)
	}
}

func TestCommitsLandFromRunAndAtClose(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	dir := newRepository(t, "", "")
	sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.Commits(), rootfs.At("/app")), sandbox.WithReadOnly(dir+"/.."), gitIdentity)
	output(t, sb, `git commit -q --allow-empty -m run`)
	wantRefused(t, sb, `mv .git elsewhere`)
	wantRefused(t, sb, `touch "$1/.git/hooks/x"`, dir)

	c := committer{t, openSession(t, sb), dir, true}
	c.land(`(until [ -e go ]; do sleep 0.01; done; git commit -q --allow-empty -m background; rm go) >/dev/null 2>&1 &`)
	addFiles(t, dir, map[string]string{"go": ""})
	eventually(t, "the commit", func() bool {
		_, err := os.Stat(dir + "/go")
		return err != nil
	})
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}
	c.want("background\nrun\nfirst", `git log --format=%s`)
}

func TestARebaseSpansCommands(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, "", `git branch topic; echo main >a; git commit -qam main`, func(c committer) {
		c.land(`git checkout -q topic; echo topic >a; git commit -qam topic; echo 2 >d/b; ! git rebase --autostash main`)
		c.want("UU a", `git status --short; test ! -e .git/rebase-merge`)
		c.land(`echo both >a; git add a; GIT_EDITOR=true git rebase --continue`)
		c.want("topic\nmain\nfirst\n M d/b", `git log --format=%s; git status --short`)
	})
}

func TestChangesListCommits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	c := newCommitter(t, newRepository(t, "", ""), rootfs.CopyOnWrite())
	wantList := func(want string, opts ...rootfs.ChangeOption) {
		t.Helper()
		changes, err := c.Changes(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, change := range changes.List(opts...) {
			got = append(got, string(change.Kind)+" "+change.Path)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
	output(t, c.Session, `touch a; git status; git gc -q; echo x >.git/hooks/x`)
	wantList("")
	output(t, c.Session, `echo 2 >a; git commit -qam second; git tag v1`)
	wantList("modified .git/index, modified .git/logs/HEAD, modified .git/logs/refs/heads/main, " +
		"modified .git/refs/heads/main, added .git/refs/tags/v1, modified a")
	wantList("modified a", rootfs.Only("a"))

	other := onHost(t, c.dir, `cp -a . ../other; cd ../other; pwd`)
	if err := errors.Join(c.apply(rootfs.Into(other)), c.apply(rootfs.Only("a"))); err != nil {
		t.Fatal(err)
	}
	c.want("first\nsecond", `git log -1 --format=%s; git -C ../other log -1 --format=%s`)
	c.land(`true`)
	wantList("")
}

func TestRefusedGitAdvisesCommits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, setUp := range map[string]string{"clone": "", "linked worktree": toLinked} {
		for _, extra := range []options{nil, {sandbox.WithExplain()}} {
			t.Run(name, func(t *testing.T) {
				dir := newRepository(t, "", setUp)
				opts := append(options{sandbox.WithWorkspace(dir), gitIdentity}, extra...)
				for _, script := range []string{`git commit -q --allow-empty -m x`, `echo 2 >a; git stash -q`, `git checkout -qb new`} {
					res := runScript(t, newSandbox(t, opts...), script)
					i := slices.IndexFunc(res.Denials, func(d sandbox.Denial) bool { return slices.Equal(d.Flag, []string{"--commits"}) })
					if res.ExitCode == 0 || i < 0 {
						t.Fatalf("%s: exit %d, denials %v", script, res.ExitCode, res.Denials)
					}
					output(t, newSandbox(t, append(opts, evalOption(t, res.Denials[i].Option))...), script)
				}
				committer{T: t, dir: dir}.want("new\nx", `git branch --show-current; git log -1 --format=%s`)
				if res := runScript(t, newSandbox(t, opts[0]), `touch a; git status; git diff; false`); len(res.Denials) > 0 {
					t.Errorf("reading was reported as %v", res.Denials)
				}
			})
		}
	}
}

func TestCommitsRefusesWhatItCannotDo(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	plain := newRepository(t, "", "")
	commits := func(dir string, opts ...rootfs.WorkspaceOption) sandbox.Option {
		return sandbox.WithWorkspace(dir, append(opts, rootfs.Commits())...)
	}
	for name, opts := range map[string]options{
		"no repository":  {commits(makeTree(t, nil))},
		"reftable":       {commits(newRepository(t, "", "git config extensions.refStorage reftable"))},
		"another's .git": {commits(makeTree(t, map[string]string{".git": "gitdir: " + plain + "/.git"}))},
		"a link to one":  {commits(makeTree(t, map[string]string{".git": "->" + plain + "/.git"}), rootfs.CopyOnWrite())},
		"WritableGit":    {commits(plain, rootfs.WritableGit())},
		"a grant":        {commits(plain), sandbox.WithReadWrite(plain + "/.git")},
		"no namespaces":  {commits(plain), sandbox.Without(sandbox.Namespaces)},
	} {
		sb, err := sandbox.New(opts...)
		if err == nil {
			_, err = sb.Run(t.Context(), sandbox.Command("true"))
			_ = sb.Close()
		}
		if !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
