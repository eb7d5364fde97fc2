package e2e

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func streamIn(ctx context.Context, s *sandbox.Session, name string, r io.Reader) error {
	w, err := s.Create(ctx, name, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, r)
	return errors.Join(err, w.Close())
}

func streamOut(ctx context.Context, s *sandbox.Session, name string, w io.Writer) error {
	r, err := s.Open(ctx, name)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

// Each call is tried on a directory that is writable, read-only and not granted, directly and
// through a symlink.
func TestFileCallsStayWithinTheGrants(t *testing.T) {
	eachConfinedMode(t, func(t *testing.T, opts ...sandbox.Option) {
		files := map[string]string{"f": "host", "remove": "", "tree/f": "", "rename": ""}
		writable, readOnly, other := makeTree(t, files), makeTree(t, files), makeTree(t, files)
		ws := makeTree(t, map[string]string{"r": "->" + readOnly, "o": "->" + other})
		s := openSession(t, newSandbox(t, append(opts, sandbox.WithWorkspace(ws), sandbox.WithReadWrite(writable), sandbox.WithReadOnly(readOnly))...))
		ctx, src := t.Context(), makeTree(t, map[string]string{"f": "copied"})
		for _, tc := range []struct {
			dir           string
			reads, writes bool
		}{{writable, true, true}, {readOnly, true, false}, {"r", true, false}, {other, false, false}, {"o", false, false}} {
			for name, err := range map[string]error{
				"Open":    streamOut(ctx, s, tc.dir+"/f", io.Discard),
				"CopyOut": s.CopyOut(ctx, tc.dir, t.TempDir()),
			} {
				if (err == nil) != tc.reads {
					t.Errorf("%s in %s: %v", name, tc.dir, err)
				}
			}
			if !tc.reads && len(opts) == 0 {
				continue // the path is in the sandbox's own /tmp, where anything may be made
			}
			for name, err := range map[string]error{
				"Create":   streamIn(ctx, s, tc.dir+"/f", strings.NewReader("new")),
				"CopyIn":   s.CopyIn(ctx, src, tc.dir),
				"MkdirAll": s.MkdirAll(ctx, tc.dir+"/made", 0o755),
				"Remove":   s.Remove(ctx, tc.dir+"/remove"),
				"Tree":     s.RemoveAll(ctx, tc.dir+"/tree"),
				"Rename":   s.Rename(ctx, tc.dir+"/rename", tc.dir+"/renamed"),
			} {
				if (err == nil) != tc.writes {
					t.Errorf("%s in %s: %v", name, tc.dir, err)
				}
			}
		}
		for _, dir := range []string{readOnly, other} {
			if got := onHost(t, dir, `echo $(cat f) * tree/*`); strings.TrimSpace(got) != "host f remove rename tree tree/f" {
				t.Errorf("%s has %s", dir, got)
			}
		}
	})
}

// The caller, who may be root, reads through descriptors, and must gain nothing by that.
func TestFileCallsObeyModes(t *testing.T) {
	s, ctx := openSession(t, newSandbox(t)), t.Context()
	for _, lock := range []string{"chmod 0 d/e/f", "chmod 444 d/e", "chmod 111 d/e"} {
		output(t, s, `mkdir -p d/e && chmod 755 d/e && rm -f d/e/f && echo secret >d/e/f`)
		open, locked := t.TempDir(), t.TempDir()
		if err := s.CopyOut(ctx, "d", open); err != nil || hostFile(open+"/e/f") != "secret\n" {
			t.Fatalf("before %s: %v", lock, err)
		}
		output(t, s, lock)
		wantRefused(t, s, `cat d/e/*`)
		if err := s.CopyOut(ctx, "d", locked); !errors.Is(err, fs.ErrPermission) || hostFile(locked+"/e/f") != "" {
			t.Errorf("after %s: %v", lock, err)
		}
		_ = os.Chmod(locked+"/e", 0o755) // so that it can be removed, if it was made
	}
	output(t, s, `chmod 444 d/e`)
	if entries, err := s.ReadDir(ctx, "d/e"); err != nil || len(entries) != 1 {
		t.Errorf("listed %v, %v", entries, err)
	} else if info, _ := entries[0].Info(); info.Size() != 0 {
		t.Errorf("the size of a file that the command cannot reach is %d", info.Size())
	}

	output(t, s, `ln -s /proc/self/root root && ln -s /proc/self/cwd cwd && touch f`)
	for name, err := range map[string]error{
		"Open":    streamOut(ctx, s, "/proc/self/environ", io.Discard),
		"CopyOut": s.CopyOut(ctx, "/proc/self", t.TempDir()),
		"Remove":  s.Remove(ctx, "cwd/f"),
		"Rename":  s.Rename(ctx, "f", "root/tmp/f"),
	} {
		if err == nil {
			t.Errorf("%s went through /proc", name)
		}
	}
}

func TestFileCallsKeepTheDiskLimit(t *testing.T) {
	testenv.Slow(t)
	const limit = 8 << 20
	big := strings.Repeat("x", 2*limit)
	many := map[string]string{}
	for i := range 100 {
		many[strings.Repeat("f", i+1)] = big[:120<<10]
	}
	bigFile, manyFiles := makeTree(t, map[string]string{"f": big}), makeTree(t, many)
	eachConfinedMode(t, func(t *testing.T, opts ...sandbox.Option) {
		direct, ctx := t.TempDir(), t.Context()
		s := openSession(t, newSandbox(t, append(opts,
			sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()), sandbox.WithReadWrite(direct), sandbox.WithDiskLimit(limit))...))
		for name, write := range map[string]func(dir string) error{
			"Create":     func(dir string) error { return streamIn(ctx, s, dir+"/f", struct{ io.Reader }{strings.NewReader(big)}) },
			"WriteFile":  func(dir string) error { return s.WriteFile(ctx, dir+"/f", []byte(big), 0o644) },
			"one file":   func(dir string) error { return s.CopyIn(ctx, bigFile, dir) },
			"many files": func(dir string) error { return s.CopyIn(ctx, manyFiles, dir) },
		} {
			if err := errors.Join(write(direct), os.RemoveAll(direct+"/f")); err != nil {
				t.Errorf("%s where there is no limit: %v", name, err)
			}
			if err := write("d"); !errors.Is(err, syscall.ENOSPC) {
				t.Errorf("%s: %v", name, err)
			}
			// The sandbox is within its limit, so a command is not killed, and the room comes back.
			wantOutput(t, s, "within", `test $(cat d/* | wc -c) -le 8388608 && echo within`)
			if err := errors.Join(s.RemoveAll(ctx, "d"), s.WriteFile(ctx, "d/f", []byte(big[:limit/2]), 0o644), s.Remove(ctx, "d/f")); err != nil {
				t.Errorf("after %s: %v", name, err)
			}
		}
	})
}

// A call must note what the host had before, or Apply would overwrite a later edit there.
func TestFileCallsReachTheBaseline(t *testing.T) {
	src := makeTree(t, map[string]string{"f": "session"})
	for name, change := range map[string]func(context.Context, *sandbox.Session) error{
		"Create": func(ctx context.Context, s *sandbox.Session) error {
			return streamIn(ctx, s, "f", strings.NewReader("session"))
		},
		"CopyIn": func(ctx context.Context, s *sandbox.Session) error { return s.CopyIn(ctx, src, ".") },
		"Remove": func(ctx context.Context, s *sandbox.Session) error { return s.Remove(ctx, "f") },
		"Rename": func(ctx context.Context, s *sandbox.Session) error { return s.Rename(ctx, "f", "g") },
	} {
		for _, edited := range []bool{false, true} {
			dir, ctx := makeTree(t, map[string]string{"f": "first"}), t.Context()
			s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())))
			addFiles(t, dir, map[string]string{"f": "second"})
			if err := errors.Join(s.Sync(ctx), change(ctx, s)); err != nil {
				t.Fatal(err)
			}
			if edited {
				addFiles(t, dir, map[string]string{"f": "the host's edit"})
			}
			changes, err := s.Changes(ctx)
			if err != nil {
				t.Fatal(err)
			}
			if err := errors.Join(changes.Apply(ctx), changes.Close()); (err != nil) != edited || edited && hostFile(dir+"/f") != "the host's edit" {
				t.Errorf("%s, with an edit on the host %v: %v", name, edited, err)
			}
		}
	}
}

// An empty file that is opened for writing has not changed yet, so Sync takes the host's.
func TestSyncLosesNoWriteSilently(t *testing.T) {
	for _, kind := range []rootfs.WorkspaceOption{rootfs.CopyOnWrite(), rootfs.Copy()} {
		dir, ctx := makeTree(t, map[string]string{"f": "", "read": "old"}), t.Context()
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, kind)))
		w, errCreate := s.Create(ctx, "f", 0o644)
		r, errOpen := s.Open(ctx, "read")
		if err := errors.Join(errCreate, errOpen); err != nil {
			t.Fatal(err)
		}
		addFiles(t, dir, map[string]string{"f": "host", "next": "new"})
		if err := errors.Join(os.Rename(dir+"/next", dir+"/read"), s.Sync(ctx)); err != nil {
			t.Fatal(err)
		}
		wantOutput(t, s, "new", `cat read`)
		_, err := io.WriteString(w, "session")
		if err, got := errors.Join(err, w.Close(), r.Close()), output(t, s, `cat f`); (err == nil) != (got == "session") {
			t.Errorf("the file has %q, and the writer said %v", got, err)
		}
	}
}

func TestCopyRefusesItsOwnDestination(t *testing.T) {
	dir, ctx := makeTree(t, map[string]string{"sub/f": "kept"}), t.Context()
	s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir)))
	for name, err := range map[string]error{
		"out, beneath itself": s.CopyOut(ctx, ".", dir+"/sub/out"),
		"out, onto itself":    s.CopyOut(ctx, ".", dir),
		"in, beneath itself":  s.CopyIn(ctx, dir, "sub/in"),
		"in, onto itself":     s.CopyIn(ctx, dir, "."),
	} {
		if !errors.Is(err, syscall.EINVAL) || hostFile(dir+"/sub/f") != "kept" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCopyOutLimitsNesting(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s, ctx := openSession(t, newSandbox(t)), t.Context()
	deepest := "~/deep" + strings.Repeat("/d", owner.MaxDepth)
	if err := errors.Join(s.MkdirAll(ctx, deepest, 0o755), s.CopyOut(ctx, "~/deep", t.TempDir()), s.MkdirAll(ctx, deepest+"/d", 0o755)); err != nil {
		t.Fatal(err)
	}
	if err := s.CopyOut(ctx, "~/deep", t.TempDir()); !errors.Is(err, owner.ErrTooDeep) {
		t.Errorf("too deep: %v", err)
	}
}
