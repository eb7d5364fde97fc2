package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// scriptIn runs a script of the test's own on the host.
func scriptIn(t testing.TB, dir, script string, stdin []byte) string {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", "umask 022; "+script)
	cmd.Dir, cmd.Stdin, cmd.Env = dir, bytes.NewReader(stdin), []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", script, err, out, stdin)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func openCopyOnWrite(t *testing.T, script string, opts ...sandbox.Option) (overlaid, string) {
	t.Helper()
	dir := it.TempDir(t) + "/a b,c:d\\e\né"
	it.Must(t, os.Mkdir(dir, 0o755))
	scriptIn(t, dir, script, nil)
	return openOverlaid(t, append(opts, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))...), dir
}

// changed checks what Changes lists.
func (s overlaid) changed(want string, opts ...rootfs.ChangeOption) *rootfs.Changes {
	s.t.Helper()
	changes, err := s.Changes(s.t.Context())
	it.Must(s.t, err)
	var got []string
	for _, c := range changes.List(opts...) {
		got = append(got, fmt.Sprint(c.Kind, " ", c.Path))
	}
	if strings.Join(got, ", ") != want {
		s.t.Errorf("changes are %q, want %q", got, want)
	}
	return changes
}

func hostPrints(t *testing.T, dir, script, want string) {
	t.Helper()
	if got := scriptIn(t, dir, script, nil); got != want {
		t.Errorf("on the host, %s\nprinted %q, want %q", script, got, want)
	}
}

func TestCopyOnWriteReviewThenApply(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		s, dir := openCopyOnWrite(t, "mkdir d; for f in edit gone mode same d/old; do echo 1 >$f; done; echo secret >.env")
		s.changed("")
		s.prints("cat .env; echo 2 >edit; rm gone; chmod +x mode; touch same; rm -r d; mkdir d; echo 2 >d/new; mkdir shut; echo 2 >shut/f; chmod 0 shut/f shut", "")
		changes := s.changed("added d/new, deleted d/old, modified edit, deleted gone, mode mode, added shut, added shut/f")
		s.prints("echo 3 >edit; touch later", "")
		s.shut()
		hostPrints(t, dir, "ls -A . d; cat edit", ".: .env d edit gone mode same d: old 1")
		it.Must(t, changes.Apply(t.Context()))
		hostPrints(t, dir, "ls -A . d; test -x mode; stat -c %a shut; chmod 700 shut shut/f; cat edit shut/f .env", ".: .env d edit mode same shut d: new 0 2 2 secret")
	})
}

func TestCopyOnWriteConflicts(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		s, dir := openCopyOnWrite(t, "for f in both lost mine theirs; do echo 1 >$f; done")
		s.prints("echo 2 >>both; echo 2 >>lost; echo 2 >mine", "")
		scriptIn(t, dir, "echo host >both; echo host >theirs; rm lost", nil)
		changes := s.changed("modified both, added lost, modified mine")
		if conflict, ok := errors.AsType[*rootfs.ConflictError](changes.Apply(t.Context())); !ok || fmt.Sprint(conflict.Paths) != "[both lost]" {
			t.Errorf("got %v", conflict)
		}
		hostPrints(t, dir, "cat *", "host 1 host")
		it.Must(t, changes.Apply(t.Context(), rootfs.Only("mine")))

		s.prints("echo 3 >mine", "")
		it.Must(t, s.changed("modified mine", rootfs.Only("mine")).Apply(t.Context(), rootfs.Only("mine")))
		hostPrints(t, dir, "cat *", "host 3 host")
	})
}

func TestCopyOnWriteGitCommit(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "git")
	it.EachCaller(t, func(t *testing.T) {
		const git = "git -c user.name=t -c user.email=t@example.com "
		s, dir := openCopyOnWrite(t, "git init -q; echo '*.o' >.gitignore; git add .; "+git+"commit -qm first")
		s.prints("echo 1 >f; touch f.o; git add f; "+git+"commit -qm second; mkdir -p .git/hooks; touch .git/hooks/planted", "")
		changes := s.changed("added f", rootfs.SkipIgnored())
		it.Must(t, changes.Apply(t.Context(), rootfs.SkipIgnored()))
		hostPrints(t, dir, "ls; test ! -e .git/hooks/planted && git log --format=%s", "f first")
		it.Must(t, changes.Apply(t.Context(), rootfs.IncludeGit()))
		hostPrints(t, dir, "ls; git log --format=%s; git status --porcelain", "f f.o second first")
	})
}

func TestCopyOnWriteRunKeepsNothing(t *testing.T) {
	s, dir := openCopyOnWrite(t, "echo 1 >f")
	for range 2 {
		res, err := s.sb.Run(t.Context(), sandbox.Shell("cat f && rm f"))
		if err != nil || string(res.Stdout) != "1\n" || res.ExitCode != 0 {
			t.Errorf("%+v, %v", res, err)
		}
	}
	hostPrints(t, dir, "cat f", "1")
	if _, err := openOverlaid(t, sandbox.WithWorkspace(dir)).Changes(t.Context()); err == nil {
		t.Error("a workspace that is written for real has Changes")
	}
}

func TestCopyOnWriteWithAnImage(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{User: "app"},
			[]it.Entry{it.Dir("srv/app").WithOwner(1000, 1000), it.File("srv/app/f", "1\n").WithOwner(1000, 1000), it.Symlink("app", "/srv/app")})
		s, dir := openCopyOnWrite(t, "echo 1 >f", sandbox.WithOverlay(img))
		s.prints("pwd; echo 2 >f; mkdir -m 700 d; echo 2 >d/n; touch ~/elsewhere", "/workspace")
		it.Must(t, s.changed("added d, added d/n, modified f").Apply(t.Context()))
		hostPrints(t, dir, "cat f d/n; stat -c %u d/n", fmt.Sprint("2 2 ", os.Geteuid()))

		s = openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace("/app", rootfs.InImage()))
		s.prints("cat f; echo 3 >f; touch ~/elsewhere", "1")
		changes := s.changed("modified f")
		var patch strings.Builder
		it.Must(t, changes.Diff(&patch))
		if !strings.HasSuffix(patch.String(), "-1\n+3\n") {
			t.Errorf("the patch is:\n%s", &patch)
		}
		if err := changes.Apply(t.Context()); err == nil {
			t.Error("applied to an image")
		}
		scriptIn(t, dir, "echo 1 >f", nil)
		it.Must(t, changes.Apply(t.Context(), rootfs.Into(dir)))
		hostPrints(t, dir, "cat f", "3")
	})
}

func TestCopyOnWriteUndoAfterApply(t *testing.T) {
	s, dir := openCopyOnWrite(t, "echo 1 >edited; echo 1 >deleted")
	s.prints("echo 2 >edited; rm deleted; echo 2 >added; mkdir d; echo 2 >d/f", "")
	it.Must(t, s.changed("added added, added d, added d/f, deleted deleted, modified edited").Apply(t.Context()))
	s.changed("")
	s.prints("echo 1 >edited; echo 1 >deleted; rm added d/f", "")
	it.Must(t, s.changed("deleted added, deleted d/f, added deleted, modified edited").Apply(t.Context()))
	hostPrints(t, dir, "ls . d; cat deleted edited", ".: d deleted edited d: 1 1")
}
