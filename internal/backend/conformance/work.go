package conformance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// These cases cover the calls that bring a command's writes back to the host:
// Changes, UnignoredChanges, Keep and Save.

func (f *fixture) noWorkspace(t *testing.T) {
	f.wantNothingToGive(t, testbox.Open(t, f.New(t)))
}

// directWorkspace checks a workspace that was granted without rootfs.CopyOnWrite.
func (f *fixture) directWorkspace(t *testing.T) {
	dir := testbox.MakeTree(t, nil)
	s := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir)))
	testbox.Output(t, s, `echo work >new`)
	onHost := testbox.HostFile(dir + "/new")
	if f.VirtualMachine {
		if onHost != "" {
			t.Error("the guest wrote to the host's directory")
		}
		wantChanges(t, s.Changes, "added new")
		return
	}
	if onHost != "work\n" {
		t.Errorf("the host's file holds %q", onHost)
	}
	f.wantNothingToGive(t, s)
}

// wantNothingToGive checks a session that has no copy-on-write workspace, and was
// given no image.
func (f *fixture) wantNothingToGive(t *testing.T, s *sandbox.Session) {
	t.Helper()
	_, err := s.Changes(t.Context())
	wantConflict(t, "Changes", err)
	_, err = s.UnignoredChanges(t.Context())
	wantConflict(t, "UnignoredChanges", err)
	_, _, err = s.Keep(t.Context())
	wantConflict(t, "Keep", err)
	if !f.VirtualMachine {
		_, err = s.Save(t.Context(), t.TempDir()+"/saved")
		wantConflict(t, "Save", err)
	}
}

func (f *fixture) renameDirectory(t *testing.T) {
	workspace := sandbox.WithWorkspace(testbox.MakeTree(t, map[string]string{"old/f": "x"}), rootfs.CopyOnWrite())
	if f.Unconfined {
		f.wantRefusedOption(t, workspace)
		return
	}
	s := testbox.Open(t, f.New(t, workspace))
	// If mv has to copy, the open file is no longer the one in the directory.
	want := "written"
	if f.NoDirectoryRename {
		want = ""
	}
	testbox.WantOutput(t, s, want, `exec 3>old/open; mv old new; echo written >&3; cat new/open`)
	wantChanges(t, s.Changes, "added new, added new/f, added new/open, deleted old, deleted old/f")
}

// workspaceKinds returns the options that keep commands' writes from the host, and that
// differ on this backend.
func (f *fixture) workspaceKinds() map[string]rootfs.WorkspaceOption {
	switch {
	case f.Unconfined:
		return map[string]rootfs.WorkspaceOption{"Copy": rootfs.Copy()}
	case f.NoOverlay || f.VirtualMachine:
		return map[string]rootfs.WorkspaceOption{"CopyOnWrite": rootfs.CopyOnWrite()}
	}
	return map[string]rootfs.WorkspaceOption{"CopyOnWrite": rootfs.CopyOnWrite(), "Copy": rootfs.Copy()}
}

func (f *fixture) copyOnWrite(t *testing.T) {
	if f.Unconfined {
		f.wantRefusedOption(t, sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
	}
	for name, option := range f.workspaceKinds() {
		t.Run(name, func(t *testing.T) { f.changesAndKeep(t, option) })
	}
}

func (f *fixture) changesAndKeep(t *testing.T, option rootfs.WorkspaceOption) {
	dir := testbox.MakeTree(t, map[string]string{".gitignore": "*.log\n", "edit": "old\n", "gone": "x"})
	s := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir, option), sandbox.WithStateDir(t.TempDir())))
	wantChanges(t, s.Changes, "")

	testbox.Output(t, s, `echo edited >edit; echo work >new; echo noise >build.log; rm gone`)
	wantChanges(t, s.UnignoredChanges, "modified edit, deleted gone, added new")
	changes := wantChanges(t, s.Changes, "added build.log, modified edit, deleted gone, added new")
	kept, release, err := s.Keep(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got := testbox.HostFile(kept + "/workspace/new"); got != "work\n" {
		t.Errorf("the kept file holds %q", got)
	}
	release()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(kept); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the released directory: %v", err)
	}
	if _, err := s.Changes(t.Context()); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("Changes after Close: %v", err)
	}

	// The changes outlive the session, and reach the host only through Apply.
	if got := testbox.HostFile(dir + "/edit"); got != "old\n" {
		t.Errorf("before Apply, the host's file holds %q", got)
	}
	if err := changes.Apply(t.Context()); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"edit": "edited\n", "new": "work\n", "gone": ""} {
		if got := testbox.HostFile(dir + "/" + name); got != want {
			t.Errorf("after Apply, %s holds %q, want %q", name, got, want)
		}
	}
}

// save runs no command, so its image needs no programs.
func (f *fixture) save(t *testing.T) {
	sb := f.sandbox
	if !f.VirtualMachine {
		image := sandbox.WithOverlay(rootfs.Dir(testbox.MakeTree(t, map[string]string{"etc/": ""})))
		if f.NoOverlay {
			f.wantRefusedOption(t, image)
			return
		}
		sb = f.New(t, image)
	}
	s := testbox.Open(t, sb)
	if err := s.WriteFile(t.Context(), "/etc/note", []byte("saved"), 0o644); err != nil {
		t.Fatal(err)
	}
	saved, err := s.Save(t.Context(), t.TempDir()+"/saved")
	if err != nil {
		t.Fatal(err)
	}
	// An image belongs to no backend, so the native one opens it.
	next := testbox.Open(t, testbox.New(t, sandbox.WithOverlay(saved)))
	if data, err := next.ReadFile(t.Context(), "/etc/note"); err != nil || string(data) != "saved" {
		t.Errorf("in the saved image: %q, %v", data, err)
	}
}

// wantChanges checks the list that get returns. The changes close with the test.
func wantChanges(t *testing.T, get func(context.Context) (*rootfs.Changes, error), want string) *rootfs.Changes {
	t.Helper()
	changes, err := get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = changes.Close() })
	var listed []string
	for _, c := range changes.List() {
		listed = append(listed, fmt.Sprint(c.Kind, " ", c.Path))
	}
	if got := strings.Join(listed, ", "); got != want {
		t.Errorf("the changes are %q, want %q", got, want)
	}
	return changes
}

func (f *fixture) wantRefusedOption(t *testing.T, opt sandbox.Option) {
	t.Helper()
	sb, err := sandbox.New(append(slices.Clone(f.Options), opt)...)
	if err == nil {
		_ = sb.Close()
	}
	wantConflict(t, "New", err)
}

func wantConflict(t *testing.T, call string, err error) {
	t.Helper()
	if !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("%s: got %v, want ErrConflict", call, err)
	}
}
