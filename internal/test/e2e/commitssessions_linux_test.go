package e2e

import (
	"errors"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func TestCommitsOutlastReopening(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for name, setUp := range map[string]string{"clone": "git gc -q", "linked worktree": toLinked} {
		for kind, option := range map[string]rootfs.WorkspaceOption{"copy-on-write": rootfs.CopyOnWrite(), "copy": rootfs.Copy()} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				c, home := committer{T: t, dir: newRepository(t, "", setUp)}, makeTree(t, nil)+"/session"
				sb := newSandbox(t, sandbox.WithWorkspace(c.dir, option, rootfs.Commits()), gitIdentity)
				reopened := func(do func()) {
					s, err := sb.OpenAt(t.Context(), home)
					if err != nil {
						t.Fatal(err)
					}
					defer s.Close()
					c.Session = s
					do()
					cp, err := s.Checkpoint(t.Context())
					if err != nil {
						t.Fatal(err)
					}
					_ = cp.Close()
				}
				reopened(func() { c.land(`echo 2 >a; git commit -qam second`) })
				reopened(func() { c.land(`echo 3 >a; git commit -qam third`) })
				reopened(func() { output(t, c.Session, `git commit -q --allow-empty -m fourth`) })
				onHost(t, c.dir, `git commit -q --allow-empty -m host; git gc -q`)
				reopened(func() {
					err := errors.Join(c.Sync(t.Context()), c.apply())
					if _, ok := errors.AsType[*rootfs.ConflictError](err); !ok {
						t.Errorf("got %v, want a conflict", err)
					}
					c.land(`git checkout -qb mine; git branch -f main HEAD~`)
				})
				c.want("fourth\nhost", `git log -1 --format=%s mine; git log -1 --format=%s main; git status --short`)
			})
		}
	}
}

// Editors and language servers keep such a process, which has the packs open.
func TestCommitsLandBesideABackgroundGit(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	c := newCommitter(t, newRepository(t, "", "git gc -q"))
	startReady(t.Context(), t, c.Session, sandbox.Shell(`cd .git/refs; (echo HEAD; exec sleep 600) | git cat-file --batch-check=ready`))
	for range 2 {
		c.land(`echo i >>a; git commit -qam inside`)
		onHost(t, c.dir, `echo h >>a; git commit -qam host; git gc -q`)
	}
	wantOutput(t, c.Session, "5", `git rev-list --count HEAD; git status --short`)
}

// After Sync, neither the baseline nor any file's time shows that the host has moved the ref.
func TestAPackedRefWithAnEmptyLogStaysAConflict(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const forget = `git reflog expire --expire=now --all; git gc -q`
	c := newCommitter(t, newRepository(t, "", forget), rootfs.CopyOnWrite())
	output(t, c.Session, `git commit -q --allow-empty -m inside`)
	onHost(t, c.dir, `git commit -q --allow-empty -m host; `+forget)
	if err := c.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := c.try(`git commit -q --allow-empty -m again`); err == nil {
		t.Error("there was no conflict")
	}
	c.want("host\nfirst", `git log --format=%s`)
}

func TestCommitsLandFromACopyWithoutNamespaces(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, mode := range modes[1:] {
		for name, setUp := range map[string]string{"clone": "", "linked worktree": toLinked} {
			t.Run(mode.name+"/"+name, func(t *testing.T) {
				dir := newRepository(t, "", setUp)
				opts := append(options{sandbox.WithWorkspace(dir, rootfs.Copy(), rootfs.Commits()), gitIdentity}, mode.opts...)
				c := committer{T: t, Session: openSession(t, newSandbox(t, opts...)), dir: dir}
				c.land(`echo 2 >a; git commit -qam second; git config planted.key x`)
				c.want("second\nfirst", `git log --format=%s; git status --short; ! git config planted.key`)
			})
		}
	}
}

// Neither the guest's root nor the lab has git, so the test makes a tag as git would.
func TestMicroVMCommits(t *testing.T) {
	const emptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
	dir := makeTree(t, map[string]string{
		".git/HEAD": "ref: refs/heads/main\n", ".git/config": "", ".git/refs/tags/keep": emptyTree + "\n",
		".git/objects/4b/" + emptyTree[2:]: "x\x01+)JMU0`\x00\x00\n,\x02\x01",
	})
	c := committer{T: t, Session: openSession(t, newSandbox(t, microVM(t), sandbox.WithWorkspace(dir, rootfs.Commits())))}
	if err := c.try(`cp .git/refs/tags/keep .git/refs/tags/new; mkdir .git/hooks; echo planted | tee .git/hooks/x .git/config`); err != nil {
		t.Fatal(err)
	}
	if got := hostFile(dir+"/.git/refs/tags/new") + hostFile(dir+"/.git/hooks/x") + hostFile(dir+"/.git/config"); got != emptyTree+"\n" {
		t.Errorf("the host has %q", got)
	}
	if err := c.try(`tr 4 5 <.git/refs/tags/keep >.git/refs/tags/bad`); err == nil {
		t.Error("a ref to a missing object landed")
	}
}
