package conformance

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func (f *fixture) files(t *testing.T) {
	s := f.session
	ctx := t.Context()
	if err := s.WriteFile(ctx, "a/b c/run", []byte("#!/bin/sh\necho written\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	testbox.WantOutput(t, s, "written", `"a/b c/run"; echo more >>"a/b c/run"; ln -s "b c/run" a/link; mkfifo a/fifo; dd of=huge bs=1 seek=70000000 count=0`)
	if data, err := s.ReadFile(ctx, s.Workdir()+"/a/link"); err != nil || !strings.HasSuffix(string(data), "written\nmore\n") {
		t.Errorf("read %q, %v", data, err)
	}
	if info, err := s.Stat(ctx, "a/link"); err != nil || info.Size() != 28 || !info.Mode().IsRegular() {
		t.Errorf("stat %v, %v", info, err)
	}
	entries, err := s.ReadDir(ctx, "a")
	var listed []string
	for _, e := range entries {
		listed = append(listed, fs.FormatDirEntry(e))
	}
	if got := strings.Join(listed, ","); err != nil || got != "d b c/,p fifo,L link" {
		t.Errorf("list %q, %v", got, err)
	}
	for name, want := range map[string]error{"missing": fs.ErrNotExist, "a": syscall.EISDIR, "a/fifo": syscall.EINVAL, "huge": syscall.EFBIG} {
		if _, err := s.ReadFile(ctx, name); !errors.Is(err, want) {
			t.Errorf("read %s: %v, want %v", name, err, want)
		}
	}
	testbox.Output(t, s, `rm huge`)
}

func (f *fixture) copyIn(t *testing.T) {
	s := f.session
	src := testbox.MakeTree(t, map[string]string{"d/f": "content", "empty/": "", "link": "->/etc/shadow", "x": "#!/bin/sh\necho x"})
	for range 2 {
		if err := s.CopyIn(t.Context(), src, "copy/of"); err != nil {
			t.Fatal(err)
		}
	}
	testbox.WantOutput(t, s, "content/etc/shadow\nx", `cd copy/of && test -d empty && cat d/f && readlink link && ./x`)
}

func (f *fixture) home(t *testing.T) {
	s := f.session
	ctx := t.Context()
	callers := testbox.MakeTree(t, map[string]string{"src/~": "copied"})
	t.Setenv("HOME", callers)
	if err := errors.Join(s.WriteFile(ctx, "~/d/x", []byte("written "), 0o644), s.CopyIn(ctx, "~/src", "~/d")); err != nil {
		t.Fatal(err)
	}
	testbox.WantOutput(t, s, "written copied", `test ! -e ./~ && cat "$HOME/d/x" "$HOME/d/~"`)
	if data, err := s.ReadFile(ctx, "~//d/x"); err != nil || string(data) != "written " {
		t.Errorf("read %q, %v", data, err)
	}
	if info, err := s.Stat(ctx, "~"); err != nil || !info.IsDir() {
		t.Errorf("stat %v, %v", info, err)
	}
	if entries, err := s.ReadDir(ctx, "~/d/"); err != nil || len(entries) != 2 {
		t.Errorf("list %v, %v", entries, err)
	}
	if res := testbox.Run(t, s, sandbox.Cmd{Args: []string{"cat", "x"}, Dir: "~/d"}); string(res.Stdout) != "written " {
		t.Errorf("in ~/d: %q%s", res.Stdout, res.Stderr)
	}

	for _, name := range []string{"./~", "~other", "d/~/x"} {
		if err := s.WriteFile(ctx, name, []byte("literal"), 0o644); err != nil {
			t.Fatal(err)
		}
		testbox.WantOutput(t, s, "literal", `cat "./$1" && rm "./$1"`, name)
	}
}
