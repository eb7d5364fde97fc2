package microvm

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func withPattern(t *testing.T, text string) view.Local {
	t.Helper()
	p, err := glob.Parse(text, func(string) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	return view.Local{Patterns: []glob.Pattern{p}}
}

// The copy alone has to keep git from committing a mask, whatever the guest's version.
func TestGitInTheCopyCommitsNoMask(t *testing.T) {
	testenv.Program(t, "git")
	script := func(dir, text string) string {
		t.Helper()
		cmd := exec.Command("sh", "-ec", text)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "EMAIL=t@example.test", "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t"}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", text, err, out)
		}
		return string(out)
	}
	work, guest := t.TempDir(), t.TempDir()
	script(work, `git init -q; mkdir d.key; echo held | tee f .env.a .env.b a.key d.key/f; git add -A; git commit -qm first
		echo hunter2 | tee -a .env .env.b a.key`)
	p, err := NewPolicy(backend.Config{Spec: spec.Spec{Workspace: &spec.Workspace{Dir: work}}, Local: withPattern(t, "*.key")})
	if err != nil {
		t.Fatal(err)
	}
	seen, plan, err := p.look()
	var archive bytes.Buffer
	if err = errors.Join(err, copyin.Pack(t.Context(), &archive, plan), copyin.Unpack(&archive, guest)); err != nil {
		t.Fatal(err)
	}
	const commitAll = `cat .env* a.key; ls d.key; echo 2 >f; git add -A; git commit -qam x; git show --format= --name-only; git status --short`
	if got := script(guest+work, commitAll); got != "held\nheld\nf\n" {
		t.Errorf("got %q", got)
	}
	want := []spec.Grant{
		{Path: work + "/.env", Access: spec.Hidden}, {Path: work + "/a.key", Access: spec.Hidden}, {Path: work + "/d.key", Access: spec.Hidden},
		{Path: work + "/.env.a", Access: spec.ReadOnly}, {Path: work + "/.env.b", Access: spec.ReadOnly},
	}
	if got := p.guestGrants(seen, plan); !slices.Equal(got, want) {
		t.Errorf("the guest gets %v", got)
	}
}

func TestMasksThatAGuestCannotHonourAreConflicts(t *testing.T) {
	inImage := spec.Spec{Workspace: &spec.Workspace{Dir: "/app", InImage: true}}
	for name, local := range map[string]view.Local{
		"an unmasked path":     {Unmasked: []string{"/app/.env"}},
		"in the workspace":     withPattern(t, "*.key"),
		"in the image's files": withPattern(t, "/etc/*.key"),
	} {
		if _, err := NewPolicy(backend.Config{Spec: inImage, Local: local}); !errors.Is(err, spec.ErrConflict) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
