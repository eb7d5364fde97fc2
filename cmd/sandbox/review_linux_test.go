package main

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

const edits = `echo noise; echo new > edited; echo added > added; rm removed`

func projectWithFiles(t *testing.T) *user {
	t.Helper()
	testenv.Program(t, "git")
	u := userWith(t, sandbox.Overlay)
	u.write("edited", "old\n")
	u.write("removed", "old\n")
	return u
}

func (u *user) wantEdited(edited bool) {
	u.t.Helper()
	for name, content := range map[string][2]string{"edited": {"old\n", "new\n"}, "added": {"", "added\n"}, "removed": {"old\n", ""}} {
		if edited {
			u.wantFile(name, content[1])
		} else {
			u.wantFile(name, content[0])
		}
	}
}

// keptPatch returns the one patch file in a state directory.
func keptPatch(t *testing.T, state string) string {
	t.Helper()
	patches, _ := filepath.Glob(state + "/*.patch")
	if len(patches) != 1 {
		t.Fatalf("patches: %v", patches)
	}
	return patches[0]
}

func TestCopyOnWriteAndDiff(t *testing.T) {
	u := projectWithFiles(t)
	u.run("--cow", "-c", edits+"; cat edited").want(0).prints("noise\nnew\n")
	u.run("--diff", "true").want(0).prints("")
	u.wantEdited(false)

	o := u.run("--diff", "-c", edits+"; exit 3").want(3, "noise")
	u.wantEdited(false)
	j := decode[struct {
		reviewOutcome
		Diff, Stdout string
	}](u.run("--diff", "--json", "-c", edits).want(0))
	if !strings.HasPrefix(o.stdout, "diff --git") || j.Diff != o.stdout || j.Stdout != "noise\n" || len(j.Changes) != 3 {
		t.Errorf("%+v beside %v", j, o)
	}
	u.shell(`printf %s "$1" | git apply`, o.stdout).want(0)
	u.wantEdited(true)

	latin := decode[struct {
		Exact []byte `json:"diff_base64"`
	}](u.run("--diff", "--json", "-c", `printf 'caf\351\n' > latin`))
	if !bytes.Contains(latin.Exact, []byte("+caf\xe9\n")) {
		t.Errorf("patch %q", latin.Exact)
	}
}

func TestApply(t *testing.T) {
	u := projectWithFiles(t)
	u.write(".gitignore", "built\n")
	u.run("--apply", "--skip-ignored", "-c", edits+"; echo x > built").want(0).prints("noise\n").silent()
	u.wantEdited(true)
	u.wantFile("built", "")
}

func TestApplyAfterAFailedCommand(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	u.run("--apply", "--state-dir", state, "-c", edits+"; exit 3").want(3, "not applied", "git apply "+state)
	u.wantEdited(false)
	u.shell(`git apply "$1"`, keptPatch(t, state)).want(0)
	u.wantEdited(true)
}

func TestApplyConflictLosesNothing(t *testing.T) {
	u, state := projectWithFiles(t), t.TempDir()
	cmd := u.command("run", "--apply", "--state-dir", state, "-c", edits+"; echo done; cat")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan() && lines.Text() != "done"; {
	}
	u.write("added", "the host's\n")
	must(t, in.Close())
	_ = cmd.Wait()
	if shellStatus(cmd.ProcessState) != exitFailed || !strings.Contains(stderr.String(), "would undo") {
		t.Errorf("%v: %s", cmd.ProcessState, &stderr)
	}
	u.wantFile("added", "the host's\n")
	u.wantFile("edited", "old\n")

	u.shell(`git apply "$1"`, keptPatch(t, state)).want(0)
	u.wantEdited(true)
}

func TestImages(t *testing.T) {
	testenv.Slow(t)
	u := projectWithFiles(t)
	registry := imagetest.Registry(t, nil)
	layer := imagetest.Tar(t, append(imagetest.Busybox(t), imagetest.File("marker", "in the image\n"))...)
	ref := imagetest.Push(t, registry, "tools:1", imagetest.Image(t, v1.Config{Env: []string{"PATH=/bin", "FROM=image"}}, layer))
	u.env = append(u.env, "XDG_CACHE_HOME="+imagetest.TempDir(t))
	saved := filepath.Join(imagetest.TempDir(t), "saved")

	u.run("--image", ref, "--pull", "never", "true").want(125, "not in the store")
	u.sandbox("image", "pull", ref+"missing").want(125, "tools:1missing")
	u.sandbox("image", "pull", ref).want(0).silent()
	registry.Close()
	if o := u.sandbox("image", "list").want(0); !strings.Contains(o.stdout, ref) {
		t.Errorf("not listed: %v", o)
	}
	u.run("--image", ref, "-c", "cat /marker edited; echo $FROM; pwd").want(0).prints("in the image\nold\nimage\n/workspace\n")

	u.write("policy.toml", "version = 1\nimage.ref = '"+ref+"'\n")
	u.run("--policy", "policy.toml", "-c", "cat /marker; echo >> policy.toml").want(1).prints("in the image\n")

	u.run("--image", ref, "--save", saved, "false").want(1, "no image was saved")
	u.run("--image", ref, "--save", saved, "--apply", "-c", "echo installed > /marker; "+edits).want(0)
	u.wantEdited(true)
	u.run("--image", saved, "--no-workspace", "cat", "/marker").prints("installed\n")
	must(t, os.WriteFile(u.dir+"/root.tar", layer, 0o644))
	u.run("--image", "root.tar", "cat", "/marker").prints("in the image\n")

	u.sandbox("image", "prune", "--unused-for", "1h", "--json").want(0).prints("[]\n")
	cmd := u.command("run", "--image", ref, "-c", "echo ready; cat")
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	bufio.NewScanner(out).Scan()
	u.sandbox("image", "prune").want(0)
	if left := decode[[]oci.Info](u.sandbox("image", "list", "--json")); len(left) != 1 || !left[0].InUse {
		t.Errorf("after a prune beside a run: %+v", left)
	}
	must(t, in.Close())
	must(t, cmd.Wait())
	u.sandbox("image", "prune").want(0)
	u.sandbox("image", "list", "--json").prints("[]\n")
}
