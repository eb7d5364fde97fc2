package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/rootfs"
)

// idleAndBusy runs a test twice, since a session takes its checkpoints and syncs in another way
// while a process runs. occupy starts such a process in a directory, or does nothing.
func idleAndBusy(t *testing.T, test func(t *testing.T, occupy func(s *sandbox.Session, dir string))) {
	t.Run("idle", func(t *testing.T) { test(t, func(*sandbox.Session, string) {}) })
	t.Run("busy", func(t *testing.T) {
		test(t, func(s *sandbox.Session, dir string) {
			output(t, s, `cd "$1" && exec 3<f; sleep 1000 >/dev/null 2>&1 &`, dir)
		})
	})
}

func checkpointOf(t *testing.T, s *sandbox.Session) *sandbox.Checkpoint {
	t.Helper()
	cp, err := s.Checkpoint(t.Context())
	it.Must(t, err)
	t.Cleanup(func() { it.Must(t, cp.Close()) })
	return cp
}

func forkOf(t *testing.T, sb *sandbox.Sandbox, cp *sandbox.Checkpoint) *sandbox.Session {
	t.Helper()
	s, err := sb.Resume(t.Context(), cp)
	it.Must(t, err)
	return s
}

func applyAllOf(t *testing.T, s *sandbox.Session, want ...string) {
	t.Helper()
	c, err := s.Changes(t.Context())
	it.Must(t, err)
	defer c.Close()
	var got []string
	for _, change := range c.List() {
		got = append(got, string(change.Kind)+" "+change.Path)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
	it.Must(t, c.Apply(t.Context()))
}

const showFiles = `cat f d/f ~/h /tmp/t 2>/dev/null; ls d`

func TestCheckpointRestoreAndResume(t *testing.T) {
	idleAndBusy(t, func(t *testing.T, occupy func(*sandbox.Session, string)) {
		dir := makeTree(t, map[string]string{"f": "0", "d/f": "0", "d/g": "0"})
		sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
		s := openSession(t, sb)
		occupy(s, ".")
		var cps []*sandbox.Checkpoint
		for i := range 20 {
			output(t, s, `rm -r d; mkdir d; for f in f d/f ~/h /tmp/t; do printf "$1" >$f; done`, strconv.Itoa(i))
			cps = append(cps, checkpointOf(t, s))
		}
		for _, i := range []int{3, 19, 0} {
			want := strings.Repeat(strconv.Itoa(i), 4) + "f"
			wantOutput(t, forkOf(t, sb, cps[i]), want, showFiles)
			it.Must(t, s.Restore(t.Context(), cps[i]))
			wantOutput(t, s, want, showFiles)
		}
		saved := filepath.Join(t.TempDir(), "saved")
		it.Must(t, cps[17].Save(t.Context(), saved))
		loaded, err := sandbox.LoadCheckpoint(saved)
		it.Must(t, err)
		defer loaded.Close()
		fork := forkOf(t, sb, loaded)
		wantOutput(t, fork, "17171717f", showFiles)
		applyAllOf(t, fork, "modified d/f", "deleted d/g", "modified f")
		wantOutput(t, s, "0000f", showFiles)
		it.Must(t, fork.Close())
	})
}

// An overlay keeps the paths that a process uses bound to the host's old files.
func TestSyncReplacesPathsInUse(t *testing.T) {
	idleAndBusy(t, func(t *testing.T, occupy func(*sandbox.Session, string)) {
		dir := makeTree(t, map[string]string{"f": "old", "d/f": "old", "d/g": "old"})
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())))
		occupy(s, ".")
		occupy(s, "d")
		runScript(t, s, "cat f d/* .env")
		for _, name := range []string{"/f", "/d/f", "/d/g"} {
			it.Must(t, os.Remove(dir+name))
		}
		addFiles(t, dir, map[string]string{"f": "new", "d/f": "new", "d/h": "new", ".env": "secret"})
		it.Must(t, s.Sync(t.Context()))
		wantOutput(t, s, "newnewf\nh", "cat .env 2>/dev/null; "+showFiles)
		output(t, s, "echo mine >d/h")
		applyAllOf(t, s, "modified d/h")
	})
}

func TestSyncNamesAReplacedDirectoryInUse(t *testing.T) {
	for _, before := range []string{"true", "touch d/mine"} {
		dir := makeTree(t, map[string]string{"d/f": "old"})
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())))
		output(t, s, before)
		server, _ := startReady(t.Context(), t, s, sandbox.Shell("cd d && echo ready && exec sleep 1000"))
		it.Must(t, os.RemoveAll(dir+"/d"))
		addFiles(t, dir, map[string]string{"d/f": "new"})
		if err := s.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), `"d"`) {
			t.Errorf("after %q, Sync returned %v, want an error that names d", before, err)
		}
		it.Must(t, server.Signal(os.Kill))
		_, _ = server.Wait()
		it.Must(t, s.Sync(t.Context()))
		wantOutput(t, s, "new", "cat d/f")
	}
}

func TestOpenAtCarriesOn(t *testing.T) {
	dir, at := makeTree(t, map[string]string{"f": "0", "d/f": "0"}), filepath.Join(t.TempDir(), "session")
	sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
	for i := range 16 {
		s, err := sb.OpenAt(t.Context(), at)
		it.Must(t, err)
		wantOutput(t, s, strings.Repeat("x", 2*i+2), `printf x >>~/h; printf x >>d/x; cat ~/h d/x`)
		if i == 14 {
			applyAllOf(t, s, "added d/x")
			addFiles(t, dir, map[string]string{"f": "host"})
		}
		if i == 15 {
			it.Must(t, s.Sync(t.Context()))
			output(t, s, "echo more >>f")
			applyAllOf(t, s, "modified d/x", "modified f")
		}
		it.Must(t, s.Close())
	}
}
