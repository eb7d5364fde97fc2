package e2e

import (
	"errors"
	"os"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// forging defines shell functions that make the objects which git itself refuses to.
const forging = `
	object() { git hash-object -w --literally -t $1 --stdin; }
	raw() { for pair in $(echo $1 | sed 's/../& /g'); do printf "\\$(printf %o 0x$pair)"; done; }
	tree() { while [ $# != 0 ]; do printf '%s %s\0' $1 "$2"; raw $3; shift 3; done | object tree; }
	branch() { git commit-tree -m x $1 >.git/refs/heads/bad; }
	file() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
	blob=$(echo new | object blob) absent=1111111111111111111111111111111111111111
`

func TestHostileHistoryIsRefused(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const state = `git for-each-ref; git ls-files --stage; cat .git/HEAD; find .git/objects -type f | sort`
	scripts := map[string]string{
		"a ref to nothing":         `echo $absent >.git/refs/heads/bad`,
		"a branch at a blob":       `echo $blob >.git/refs/heads/bad`,
		"a malformed ref":          `echo 'ref: ../config' >.git/refs/heads/bad`,
		"a malformed packed ref":   `echo "$(git rev-parse HEAD) refs/../hooks/x" >.git/packed-refs`,
		"a ref that is a symlink":  `ln -s ../../config .git/refs/heads/bad`,
		"HEAD at a tag":            `echo 'ref: refs/tags/x' >.git/HEAD`,
		"no HEAD":                  `rm .git/HEAD`,
		"a missing parent":         `git cat-file commit HEAD | sed "1a parent $absent" | object commit >.git/refs/heads/bad`,
		"a malformed commit":       `git cat-file commit HEAD | sed 's/^author .*/author x/' | object commit >.git/refs/heads/bad`,
		"a missing blob":           `branch $(tree 100644 x $absent)`,
		"a blob that is a tree":    `branch $(tree 100644 x $(git rev-parse HEAD:d))`,
		"a forged blob":            `branch $(tree 100644 x $blob); cp -f $(file $(echo other | object blob)) $(file $blob)`,
		"a tree with ..":           `branch $(tree 40000 .. $(tree 100644 x $blob))`,
		"a tree with .git":         `branch $(tree 40000 sub $(tree 40000 .GIT $(tree 100644 config $blob)))`,
		"a tree with a slash":      `branch $(tree 100644 x/y $blob)`,
		"a link over a directory":  `branch $(tree 120000 x $blob 40000 x $(tree 100644 y $blob))`,
		"a tree with a gitlink":    `branch $(tree 160000 sub $absent)`,
		"a new .gitmodules":        `branch $(tree 100644 .gitmodules $blob)`,
		"a stash that is a branch": `git symbolic-ref refs/stash refs/heads/main`,
		"a long attribute":         `branch $(tree 100644 .gitattributes $(printf %2048s | object blob))`,
		"attributes as a tree":     `branch $(tree 40000 .gitattributes $(tree 100644 y $blob))`,
		"a NUL in a message":       `(git cat-file commit HEAD; printf 'a\0b') | object commit >.git/refs/heads/bad`,
		"logs over the limit":      `for i in 1 2 3 4 5; do git branch b$i; truncate -s 30M .git/logs/refs/heads/b$i; done`,
		"a bad stash":              `echo x >n; git stash -qu; echo nonsense >>.git/logs/refs/stash`,
		"an index with ../x":       `git update-index --add --cacheinfo 100644,$blob,zz/x; sed -i 's|zz/x|../x|' .git/index`,
		"an index with .git/x":     `git update-index --add --cacheinfo 100644,$blob,zgit/x; sed -i 's|zgit/x|.git/x|' .git/index`,
		"an index with no blob":    `git update-index --add --cacheinfo 100644,$absent,x`,
		"a damaged index":          `echo nonsense >.git/index`,
		"an object over the limit": `head -c 33554433 /dev/zero | object commit >.git/refs/heads/bad`,
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			eachKind(t, "", "", func(c committer) {
				before := onHost(c, c.dir, state)
				if err := c.try(forging + script); !errors.Is(err, commits.ErrRefused) {
					c.Errorf("got %v, want a refusal", err)
				}
				c.want(before, state)
				c.wantSound()
			})
		})
	}
}

func TestTreesThatMultiplyAreRefused(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	c := newCommitter(t, newRepository(t, "", ""))
	const double = `x=$(tree 100644 y $blob); for i in $(seq $levels); do x=$(tree 40000 a $x 40000 b $x); done; branch $x`
	c.land(forging + "levels=4; " + double)
	if err := c.try(forging + "levels=30; " + double); !errors.Is(err, commits.ErrRefused) {
		t.Errorf("got %v, want a refusal", err)
	}
	c.want("16", `git ls-tree -r bad | wc -l`)
}

func TestUsualAttributesAndSymbolicRefsLand(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	c := newCommitter(t, newRepository(t, "", ""))
	c.land(`printf '#%2046s\n' a b c >.gitattributes; git add .; git commit -qm attributes`)
	c.land(`git update-ref refs/remotes/origin/main HEAD; git remote set-head origin main`)
	c.want("attributes", `git log -1 --format=%s origin`)
}

// git status runs git in each directory that the index calls a submodule.
func TestANestedRepositoryCannotMakeTheHostRunAnything(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const nest = `git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub 2>/dev/null
		git -C sub config core.fsmonitor 'touch ../ran; false'`
	for _, guarded := range []bool{false, true} {
		dir, option := newRepository(t, "", ""), rootfs.WritableGit()
		if guarded {
			option = rootfs.Commits()
		}
		sb := newSandbox(t, sandbox.WithWorkspace(dir, option), gitIdentity, sandbox.WithStateDir(makeTree(t, nil)))
		_, err := sb.Run(t.Context(), sandbox.Shell(nest))
		onHost(t, dir, `git status`)
		if _, errRan := os.Stat(dir + "/ran"); (errRan != nil) != guarded || errors.Is(err, commits.ErrRefused) != guarded {
			t.Errorf("with Commits %v: Run gave %v, and the file %v", guarded, err, errRan)
		}
	}
}

func TestTheIndexCannotHideAnEdit(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, "", "", func(c committer) {
		c.land(`echo 2 >a; git commit -qam second; git update-index --skip-worktree a; git update-index --assume-unchanged d/b
			echo hidden >a; echo hidden >d/b; test -z "$(git status --short)"`)
		c.want("a\nd/b", `git diff --name-only`)
	})
}

func TestCommitsBesideASubmodule(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for kind, opts := range workspaceKinds {
		t.Run(kind, func(t *testing.T) {
			dir := repositories(t) + "/clone"
			c := newCommitter(t, dir, opts...)
			c.land(`echo 2 >vendor/f; git add .; git commit -qm third`)
			c.want("third", `git log -1 --format=%s; git status --short`)
			if c.direct {
				wantRefused(t, c.Session, `cd vendor/lib; `+commit)
				c = newCommitter(t, dir+"/vendor/lib")
				c.land(commit)
				c.want("inside", `git log -1 --format=%s`)
			}
		})
	}
}
