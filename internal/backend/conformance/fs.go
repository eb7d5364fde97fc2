package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: %v, want %v", what, err, want)
	}
}

func (f *fixture) fileSystem(t *testing.T) {
	dir := testbox.MakeTree(t, map[string]string{"a": "one", "d/e f": "two", "d/none": "", "~/x": "tilde", "empty/": "", "link": "->d/e f"})
	s := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir)))
	testbox.Output(t, s, `echo new >d/made`)
	fsys := s.FS(t.Context())
	must(t, fstest.TestFS(fsys, "a", "d/e f", "d/made", "d/none", "~/x", "empty", "link"))
	if target, err := fs.ReadLink(fsys, "link"); f.EarlierGuest {
		wantConflict(t, "ReadLink", err)
	} else if target != "d/e f" {
		t.Errorf("the link leads to %q, %v", target, err)
	}
	if info, err := fs.Lstat(fsys, "link"); err != nil || info.Mode().Type() != fs.ModeSymlink {
		t.Errorf("lstat %v, %v", info, err)
	}
	testbox.Output(t, s, `mkfifo fifo`)
	for name, want := range map[string]error{"missing": fs.ErrNotExist, "/etc": fs.ErrInvalid, "../x": fs.ErrInvalid, "fifo": syscall.EINVAL} {
		_, err := fsys.Open(name)
		if e, ok := err.(*fs.PathError); !ok || e.Path != name || !errors.Is(err, want) { //nolint:errorlint // io/fs asks for this very type
			t.Errorf("open %s: %#v, want %v", name, err, want)
		}
	}
	if _, err := fs.ReadLink(fsys, "a"); !f.EarlierGuest {
		wantError(t, "readlink of a file", err, syscall.EINVAL)
	}
}

func (f *fixture) openFiles(t *testing.T) {
	s, ctx := f.session, t.Context()
	content := bytes.Repeat([]byte("0123456789abcde\n"), 330_000) // more than any one part
	w, err := s.Create(ctx, "~/streamed/file", 0o400)
	must(t, err)
	_, errFirst := w.Write(content[:10])
	testbox.WantOutput(t, s, "0123456789", `cat ~/streamed/file`)
	_, errRest := w.Write(content[10:])
	must(t, errFirst, errRest, w.Close())
	wantError(t, "second Close", w.Close(), fs.ErrClosed)

	r, err := s.Open(ctx, "~/streamed/file")
	must(t, err)
	if info, err := r.Stat(); err != nil || info.Name() != "file" || info.Size() != int64(len(content)) || info.Mode() != 0o400 {
		t.Errorf("stat %v, %v", info, err)
	}
	testbox.Output(t, s, `rm -f ~/streamed/file`)
	got := make([]byte, len(content))
	if n, err := r.(io.ReaderAt).ReadAt(got, 7); !errors.Is(err, io.EOF) || !bytes.Equal(got[:n], content[7:]) {
		t.Errorf("read %d bytes, %v", n, err)
	}
	must(t, r.Close())
	_, err = r.Read(got)
	wantError(t, "read after Close", err, fs.ErrClosed)

	_, err = s.Open(ctx, "~/streamed")
	wantError(t, "open a directory", err, syscall.EISDIR)
	_, err = s.Create(ctx, "~/streamed", 0o644)
	wantError(t, "create a directory", err, syscall.EISDIR)

	w, err = s.Create(ctx, "~/streamed/lost", 0o644)
	must(t, err)
	testbox.Output(t, s, `rm ~/streamed/lost`)
	wantError(t, "close a removed file", w.Close(), fs.ErrNotExist)

	short, cancel := context.WithCancel(ctx)
	w, err = s.Create(short, "~/streamed/cancelled", 0o644)
	must(t, err)
	cancel()
	_, err = w.Write(content)
	wantError(t, "write after a cancel", err, context.Canceled)
	wantError(t, "close after a cancel", w.Close(), context.Canceled)
}

func (f *fixture) entries(t *testing.T) {
	s, ctx := f.session, t.Context()
	must(t, s.MkdirAll(ctx, "~/e/deep/er", 0o700), s.MkdirAll(ctx, "~/e/deep/er", 0o700), s.MkdirAll(ctx, "~/e/vacant", 0o755))
	testbox.Output(t, s, `cd ~/e && mkdir ~/kept && echo kept >~/kept/f && echo 1 >one && echo 2 >two && ln -s ~/kept deep/link && ln -s ~/kept link`)
	wantError(t, "mkdir over a file", s.MkdirAll(ctx, "~/e/one", 0o755), syscall.ENOTDIR)

	must(t, bridge.Of(s).FileCall(ctx, "chmod", "~/e/one", func(ctx context.Context, name string) error {
		return bridge.Of(s).Backend.Chmod(ctx, name, fs.ModeSetuid|0o750)
	}))
	if info, err := s.Stat(ctx, "~/e/one"); err != nil || info.Mode() != 0o750 {
		t.Errorf("after chmod: %v, %v", info, err)
	}

	must(t, s.Rename(ctx, "~/e/one", "~/e/two"), s.Rename(ctx, "~/e/deep", "~/e/vacant"))
	testbox.WantOutput(t, s, "1", `cd ~/e && test ! -e one -a ! -e deep -a -d vacant/er && cat two`)
	wantError(t, "rename nothing", s.Rename(ctx, "~/e/one", "~/e/x"), fs.ErrNotExist)
	wantError(t, "rename into itself", s.Rename(ctx, "~/e", "~/e/vacant/x"), syscall.EINVAL)

	must(t, s.Remove(ctx, "~/e/two"), s.Remove(ctx, "~/e/vacant/er"), s.RemoveAll(ctx, "~/e/link/"))
	wantError(t, "remove nothing", s.Remove(ctx, "~/e/two"), fs.ErrNotExist)
	wantError(t, "remove a full directory", s.Remove(ctx, "~/e"), syscall.ENOTEMPTY)
	for _, name := range []string{"", ".", "/", "~/e/..", "~/e/./"} {
		wantError(t, "remove "+name, s.RemoveAll(ctx, name), syscall.EINVAL)
	}
	must(t, s.RemoveAll(ctx, "~/e"), s.RemoveAll(ctx, "~/e"))
	testbox.WantOutput(t, s, "kept", `test ! -e ~/e && cat ~/kept/f`)
}

// hostsEntries changes what a private workspace has from the host, and applies that.
func (f *fixture) hostsEntries(t *testing.T) {
	for name, option := range f.workspaceKinds() {
		t.Run(name, func(t *testing.T) {
			dir := testbox.MakeTree(t, map[string]string{"old/sub/f": "moved", "gone/f": "x"})
			s, ctx := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir, option))), t.Context()
			w, err := s.Create(ctx, "made", 0o644)
			must(t, err)
			_, err = io.WriteString(w, "streamed")
			must(t, err, w.Close(), s.Rename(ctx, "old", "new"), s.RemoveAll(ctx, "gone"))
			wantFile(t, dir+"/old/sub/f", "moved")
			changes, err := s.Changes(ctx)
			must(t, err)
			defer changes.Close()
			must(t, changes.Apply(ctx))
			wantFile(t, dir+"/new/sub/f", "moved")
			wantFile(t, dir+"/made", "streamed")
			if left, err := os.ReadDir(dir); len(left) != 2 {
				t.Errorf("the host has %v, %v", left, err)
			}
		})
	}
}

func (f *fixture) earlierFileCalls(t *testing.T) {
	s, ctx, dst := f.session, t.Context(), t.TempDir()
	content := strings.Repeat("0123456789", 30_000)
	w, err := s.Create(ctx, "~/e/d/f", 0o644)
	must(t, err)
	_, err = io.WriteString(w, content)
	must(t, err, w.Close(), s.MkdirAll(ctx, "~/e/vacant", 0o755))
	_, err = s.Create(ctx, "~/e", 0o644)
	wantError(t, "create a directory", err, syscall.EISDIR)

	must(t, s.CopyOut(ctx, "~/e", dst), os.Truncate(dst+"/d/f", 1<<20), s.CopyIn(ctx, dst, "~/again"), s.CopyOut(ctx, "~/again/d/f", dst+"/f"))
	wantFile(t, dst+"/f", content+strings.Repeat("\x00", 1<<20-len(content)))

	testbox.Output(t, s, `ln -s d/f ~/e/link`)
	wantConflict(t, "CopyOut of a symlink", s.CopyOut(ctx, "~/e", dst))
	wantConflict(t, "Remove", s.Remove(ctx, "~/e/link"))
	wantConflict(t, "Rename", s.Rename(ctx, "~/e/link", "~/e/other"))
}

func openAcrossHistory(t *testing.T, sb *sandbox.Sandbox, dir string) {
	s, ctx := testbox.Open(t, sb), t.Context()
	write := func(w io.Writer, text string) {
		t.Helper()
		_, err := io.WriteString(w, text)
		must(t, err)
	}
	w, errCreate := s.Create(ctx, "streamed", 0o644)
	r, errOpen := s.Open(ctx, "text")
	must(t, errCreate, errOpen)
	write(w, "one ")
	first := checkpoint(t, s)
	write(w, "two ")
	must(t, os.WriteFile(dir+"/added", []byte("host"), 0o644), s.Sync(ctx))
	defer os.Remove(dir + "/added")
	write(w, "three ")
	must(t, w.Close())
	second := checkpoint(t, s)
	if text, err := io.ReadAll(r); err != nil || string(text) != "1\n2\n3\n4\n5\n" {
		t.Errorf("read %q, %v", text, err)
	}

	w, errCreate = s.Create(ctx, "late", 0o644)
	must(t, errCreate, s.Restore(ctx, first))
	testbox.WantOutput(t, s, "one", `test ! -e late && cat streamed`)
	_, errRead := r.(io.ReaderAt).ReadAt(make([]byte, 1), 0)
	wantError(t, "read after Restore", errRead, backend.ErrRestored)
	wantError(t, "close after Restore", w.Close(), backend.ErrRestored)
	must(t, r.Close(), s.Restore(ctx, second))
	testbox.WantOutput(t, s, "one two three host", `cat streamed added`)

	w, errCreate = s.Create(ctx, "last", 0o644)
	must(t, errCreate, s.Close())
	_, err := w.Write([]byte("x"))
	wantError(t, "write after the session", err, sandbox.ErrClosed)
	wantError(t, "close after the session", w.Close(), sandbox.ErrClosed)
}
