package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// gitTree runs a script in a new directory. The script may call the shell function
// "first", which makes a repository and commits every file.
func gitTree(t *testing.T, script string) string {
	t.Helper()
	testenv.Program(t, "git")
	dir := makeTree(t, nil)
	onHost(t, dir, `first() { git init -q "$@"; git add -A; git commit -qm first; }; `+script)
	return dir
}

func TestContentThatGitHoldsIsNoSecret(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for name, script := range map[string]string{
		"loose":             `mkdir w; cd w; echo public >.env; first`,
		"packed":            `mkdir w; cd w; echo public >.env; first; git gc -q`,
		"SHA-256":           `mkdir w; cd w; echo public >.env; first --object-format=sha256; git gc -q`,
		"index version 4":   `mkdir w; cd w; echo public >.env; first; git update-index --index-version 4`,
		"a split index":     `mkdir w; cd w; echo public >.env; first; git update-index --split-index`,
		"a linked worktree": `mkdir main; cd main; echo public >.env; first; git worktree add -q ../w`,
		"a subdirectory":    `mkdir w; echo public >w/.env; first`,
		"through a symlink": `mkdir w; cd w; echo public >settings; ln -s settings .env; first`,
	} {
		t.Run(name, func(t *testing.T) {
			work := gitTree(t, script) + "/w"
			sb := newSandbox(t, sandbox.WithWorkspace(work))
			wantOutput(t, sb, "public", `cat .env`)
			onHost(t, work, `echo hunter2 >>.env`)
			if got := output(t, sb, `cat .env`); strings.Contains(got, "hunter2") {
				t.Errorf("after an edit: %q", got)
			}
		})
	}
}

// Each script makes the git data that a command could forge if it knew the secret's
// hash.
func TestAnIndexEntryLiftsNoMask(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const forged = `mkdir w; cd w; touch f; first; echo hunter2 >.env; git update-index --add --info-only .env; id=$(git hash-object .env); `
	const object = `.git/objects/$(echo $id | cut -c1-2)/$(echo $id | cut -c3-)`
	const elsewhere = `mkdir other; cd other; echo hunter2 >.env; first; cd ..; `
	for name, script := range map[string]string{
		"alone":                     forged,
		"with an empty object":      forged + `o=` + object + `; mkdir -p $(dirname $o); touch $o`,
		"with another object":       forged + `o=` + object + `; mkdir -p $(dirname $o); id=$(git rev-parse :f); cp ` + object + ` $o`,
		"with a FIFO":               forged + `o=` + object + `; mkdir -p $(dirname $o); mkfifo $o`,
		"with an unseen alternate":  elsewhere + forged + `echo ../../../other/.git/objects >.git/objects/info/alternates`,
		"with a symlinked store":    elsewhere + forged + `rm -rf .git/objects; ln -s ../../other/.git/objects .git/objects`,
		"of an unseen repository":   elsewhere + `mkdir w; echo hunter2 >w/.env; echo gitdir: ../other/.git >w/.git`,
		"with an unseen common dir": elsewhere + forged + `echo ../../other/.git >.git/commondir`,
	} {
		t.Run(name, func(t *testing.T) {
			wantOutput(t, newSandbox(t, sandbox.WithWorkspace(gitTree(t, script)+"/w", rootfs.WritableGit())), "", `cat .env`)
		})
	}
	t.Run("of another user's repository", func(t *testing.T) {
		testenv.Root(t)
		work := gitTree(t, `echo hunter2 >.env; first; echo >.env; chown -R 1234:1234 .git/objects; chmod 700 .git/objects`)
		wantOutput(t, newSandbox(t, sandbox.WithWorkspace(work)), "", `cat .env`)
	})
}

func TestMasksStayOutOfCommitsWhereverTheWorkspaceIs(t *testing.T) {
	testenv.Slow(t)
	const commitAll = `export GIT_AUTHOR_NAME=t GIT_COMMITTER_NAME=t EMAIL=t@example.test
		echo 2 >f && git add -A && git commit -qm x && git show --format= --name-only`
	dir := gitTree(t, `mkdir 'm "[1]'; cd m*; mkdir d; echo 1 | tee f d/a.key; first; git worktree add -q ../linked; echo hunter2 | tee .env ../linked/.env`)
	for _, name := range []string{`m "[1]`, "linked"} {
		sb := newSandbox(t, sandbox.WithWorkspace(dir+"/"+name, rootfs.CopyOnWrite(), rootfs.At("/app")), sandbox.WithHidden("*.key"))
		wantOutput(t, sb, "f", commitAll)
		// Files with the same names in another repository are not masked.
		wantOutput(t, sb, ".env\nd/a.key\nf\nown", `cd && git init -q && mkdir d && echo own | tee .env >d/a.key && `+commitAll+` && git show :d/a.key`)
	}
}

func TestAMaskThatGitMayCommitIsSaid(t *testing.T) {
	for name, script := range map[string]string{
		"its own filter":  `echo 1 >a.key; echo '*.key filter=lfs' >.gitattributes; first`,
		"only announced":  `touch f; first; echo 1 >a.key; git add -N a.key`,
		"never ignored":   `echo '!*.key' >.gitignore; first; echo 1 >a.key`,
		"a damaged index": `echo 1 >a.key; first; truncate -s 20 .git/index`,
	} {
		work := gitTree(t, script)
		for _, writable := range []bool{true, false} {
			var opts []rootfs.WorkspaceOption
			if writable {
				opts = append(opts, rootfs.WritableGit())
			}
			report := newSandbox(t, sandbox.WithWorkspace(work, opts...), sandbox.WithHidden(work+"/a.key")).Report()
			if said := strings.Contains(report.String(), "the mask on "+work+"/a.key"); said != writable {
				t.Errorf("%s, writable %v: %q", name, writable, report.Warnings)
			}
		}
	}
}

func TestAHugeIndexIsNotRead(t *testing.T) {
	work := makeTree(t, map[string]string{".git/index": "DIRC", ".env": "hunter2"})
	if err := os.Truncate(work+"/.git/index", 1<<40); err != nil {
		t.Fatal(err)
	}
	sb := newSandbox(t, sandbox.WithWorkspace(work, rootfs.WritableGit()))
	wantOutput(t, sb, "", `cat .env`)
	if len(sb.Report().Warnings) != 1 {
		t.Errorf("warnings: %q", sb.Report().Warnings)
	}
}
