package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const nestTooDeep = `mkdir -p $(printf 'd/%.0s' $(seq 600))`

// keptIn returns the directory in which, according to err, the work is kept. The
// directory must be beneath state.
func keptIn(t *testing.T, state string, err error) string {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "kept in "+state) {
		t.Fatalf("got %v", err)
	}
	_, dir, _ := strings.Cut(err.Error(), "kept in ")
	dir, _, _ = strings.Cut(dir, "\n")
	return dir
}

func TestFailedChangesKeepsTheWork(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		state := it.TempDir(t)
		s, _ := openCopyOnWrite(t, "echo 1 >gone", sandbox.WithStateDir(state))
		s.prints("echo work >work.txt; rm gone; "+nestTooDeep, "")
		_, err := s.Changes(t.Context())
		kept := keptIn(t, state, err)
		s.shut()
		hostPrints(t, kept, "cat work.txt; test -c gone; ls ..; ls -A ../..", "work workspace "+filepath.Base(filepath.Dir(kept)))
	})
}

func TestNothingIsKeptAfterASuccessOrACancel(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	state := it.TempDir(t)
	s, _ := openCopyOnWrite(t, "", sandbox.WithStateDir(state))
	s.prints("echo work >work.txt; "+nestTooDeep, "")
	for range 2 {
		_, err := s.Changes(t.Context())
		keptIn(t, state, err)
	}
	s.prints("rm -r d", "")
	s.changed("added work.txt")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Changes(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	s.shut()
	hostPrints(t, state, "ls -A", "")
}

func TestFailedSaveKeepsTheWork(t *testing.T) {
	state, taken := it.TempDir(t), makeTree(t, map[string]string{"file": ""})
	img, _ := pulledImage(t, v1.Config{})
	s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithStateDir(state))
	s.prints("echo work >/installed", "")
	_, err := s.Save(t.Context(), taken)
	if !errors.Is(err, os.ErrExist) {
		t.Errorf("got %v", err)
	}
	s.shut()
	hostPrints(t, keptIn(t, state, err), "cat installed", "work")
}

func TestKeepLastsUntilEveryRelease(t *testing.T) {
	for releases, want := range []string{"work", "work", ""} {
		state := it.TempDir(t)
		s, _ := openCopyOnWrite(t, "", sandbox.WithStateDir(state))
		for i := range 2 {
			_, release, err := s.Keep(t.Context())
			it.Must(t, err)
			if i < releases {
				release()
				release()
			}
		}
		s.prints("echo work >work.txt", "")
		s.shut()
		hostPrints(t, state, "find . -type f -exec cat {} +", want)
	}
	if _, _, err := openOverlaid(t, sandbox.WithWorkspace(t.TempDir())).Keep(t.Context()); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("with a workspace that is written for real: %v", err)
	}
}

func TestUnignoredChanges(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	state := it.TempDir(t)
	s, _ := openCopyOnWrite(t, "echo d >.gitignore", sandbox.WithStateDir(state))
	s.prints("echo work >work.txt; "+nestTooDeep, "")
	_, errAll := s.Changes(t.Context())
	changes, err := s.UnignoredChanges(t.Context())
	it.Must(t, err)
	if list := changes.List(); len(list) != 1 || list[0].Path != "work.txt" {
		t.Errorf("lists %v", list)
	}
	s.shut()
	hostPrints(t, keptIn(t, state, errAll), "ls", "d work.txt") // the ignored files were never read
}

func TestMicroVMKeepsAndAppliesWork(t *testing.T) {
	state, dir := t.TempDir(), makeTree(t, map[string]string{"same": "1", "moved": "2"})
	s := openSession(t, newSandbox(t, microVM(t), sandbox.WithWorkspace(dir), sandbox.WithStateDir(state)))
	output(t, s, "truncate -s 17G sparse")
	changes, err := s.Changes(t.Context())
	it.Must(t, err)
	it.Must(t, changes.Apply(t.Context()))
	hostPrints(t, dir, "stat -c %s sparse", "18253611008")

	output(t, s, "echo ignored >.gitignore; mkdir ignored; cd ignored; "+nestTooDeep)
	changes, err = s.UnignoredChanges(t.Context())
	it.Must(t, err)
	if list := changes.List(); len(list) != 1 || list[0].Path != ".gitignore" {
		t.Errorf("lists %v", list)
	}

	output(t, s, "rm -r sparse ignored; echo work >work.txt; mv moved here")
	it.Must(t, os.Rename(dir, dir+".moved"))
	_, err = s.Changes(t.Context())
	it.Must(t, s.Close())
	hostPrints(t, keptIn(t, state, err), "cat work.txt here", "work 2")
}
