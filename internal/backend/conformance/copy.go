package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func wantFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); err != nil || string(got) != want {
		t.Errorf("%s has %.100q, %v; want %.100q", name, got, err, want)
	}
}

// roundTrip has enough files for several batches, and some that are too large to wait for one.
func (f *fixture) roundTrip(t *testing.T) {
	s, ctx := f.session, t.Context()
	files := map[string]string{"empty": "", "a b/\n\"$(x)": "odd"}
	for i := range 100 {
		files[fmt.Sprintf("d%d/e%d/f%d", i%3, i%7, i)] = strings.Repeat(fmt.Sprint(i), 1+i%30/29*100_000)
	}
	src, dst := testbox.MakeTree(t, files), t.TempDir()+"/new/out"
	sparse, err := os.Create(src + "/sparse")
	must(t, err)
	_, err = sparse.WriteAt([]byte("data"), 1<<30)
	must(t, err, sparse.Truncate(1<<31), sparse.Close())
	for range 2 {
		must(t, s.CopyIn(ctx, src, "~/trip"), s.CopyOut(ctx, "~/trip", dst))
	}
	for name, content := range files {
		wantFile(t, filepath.Join(dst, name), content)
	}
	sparse, err = os.Open(dst + "/sparse")
	must(t, err)
	defer sparse.Close()
	data := make([]byte, 6)
	_, errRead := sparse.ReadAt(data, 1<<30-1)
	info, err := sparse.Stat()
	must(t, errRead, err)
	if string(data) != "\x00data\x00" || info.Size() != 1<<31 || owner.Allocated(info) > 64<<20 {
		t.Errorf("the sparse file has %q, and takes %d of %d bytes", data, owner.Allocated(info), info.Size())
	}
	must(t, s.CopyIn(ctx, src+"/d0/e0/f0", "~/trip/new/one"), s.CopyOut(ctx, "~/trip/new/one", dst+"/empty"))
	wantFile(t, dst+"/empty", "0")

	// The files before the one that fails are whole.
	testbox.Output(t, s, `cd ~/trip && echo old >d0/e0/f0 && rm d0/e0/f21 && mkdir d0/e0/f21`)
	err = s.CopyIn(ctx, src, "~/trip")
	if !errors.Is(err, syscall.EISDIR) || !strings.Contains(err.Error(), "d0/e0/f21") {
		t.Errorf("a directory in the way: %v", err)
	}
	testbox.WantOutput(t, s, "0", `cat ~/trip/d0/e0/f0 && rm -r ~/trip`)
}

func (f *fixture) copyOut(t *testing.T) {
	s, ctx := f.session, t.Context()
	outside := testbox.MakeTree(t, map[string]string{"victim": "safe"})
	dst := testbox.MakeTree(t, map[string]string{"plain": "->" + outside + "/victim"})
	must(t, os.Link(outside+"/victim", dst+"/twin"))
	testbox.Output(t, s, `mkdir -p ~/out/locked && cd ~/out && echo new >plain && ln plain twin && echo x >locked/tool &&
		ln -s "$1" link && mkfifo fifo && touch -t 200102030405 plain && chmod 640 plain && chmod 751 locked/tool && chmod 550 locked &&
		{ chmod ug+s locked/tool 2>/dev/null || :; }`, outside)
	defer os.Chmod(dst+"/locked", 0o700) //nolint:errcheck // so that it can be removed
	for range 2 {
		must(t, s.CopyOut(ctx, "~/out", dst))
	}
	var got []string
	must(t, fs.WalkDir(os.DirFS(dst), ".", func(name string, e fs.DirEntry, err error) error {
		if info, _ := os.Lstat(filepath.Join(dst, name)); err == nil && name != "." && e.Type() != fs.ModeSymlink {
			got = append(got, fmt.Sprint(info.Mode(), " ", name))
		}
		return err
	}))
	if got := strings.Join(got, ","); got != "dr-xr-x--- locked,-rwxr-x--x locked/tool,-rw-r----- plain,-rw-r----- twin" {
		t.Errorf("copied %s", got)
	}
	plain, errPlain := os.Stat(dst + "/plain")
	twin, errTwin := os.Stat(dst + "/twin")
	target, err := os.Readlink(dst + "/link")
	must(t, errPlain, errTwin, err)
	if !os.SameFile(plain, twin) || plain.ModTime().Year() != 2001 || target != outside {
		t.Errorf("hard link %v, time %v, target %q", os.SameFile(plain, twin), plain.ModTime(), target)
	}

	// A later copy does not go through the symlink that this one left.
	testbox.Output(t, s, `cd ~/out && rm link && mkdir link && echo owned >link/victim`)
	wantError(t, "through a symlink", s.CopyOut(ctx, "~/out", dst), fs.ErrExist)
	wantError(t, "onto a symlink", s.CopyOut(ctx, "~/out/link", dst+"/link"), fs.ErrExist)
	wantFile(t, outside+"/victim", "safe")

	wantError(t, "a FIFO", s.CopyOut(ctx, "~/out/fifo", dst+"/fifo"), syscall.EINVAL)
	wantError(t, "a file onto a directory", s.CopyOut(ctx, "~/out/plain", dst), syscall.EISDIR)
	wantError(t, "nothing", s.CopyOut(ctx, "~/out/missing", dst+"/no/such"), fs.ErrNotExist)
	if _, err := os.Stat(dst + "/no"); err == nil {
		t.Error("a copy of nothing made a directory")
	}
	testbox.Output(t, s, `chmod -R u+w ~/out && rm -r ~/out`)
}

// masksOut copies a workspace back over the original.
func (f *fixture) masksOut(t *testing.T) {
	if f.Unconfined {
		return // nothing is masked
	}
	for name, option := range f.workspaceKinds() {
		dir, fresh := testbox.MakeTree(t, map[string]string{"secret": "hush", "keys/k": "hush", "f": "old"}), t.TempDir()
		s := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir, option), sandbox.WithHidden(dir+"/secret", dir+"/keys")))
		testbox.Output(t, s, `printf new >f`)
		must(t, s.CopyOut(t.Context(), ".", fresh), s.CopyOut(t.Context(), ".", dir))
		for _, hidden := range []string{"/secret", "/keys/k"} {
			if data, _ := os.ReadFile(fresh + hidden); len(data) > 0 {
				t.Errorf("%s: %s came out as %q", name, hidden, data)
			}
			wantFile(t, dir+hidden, "hush")
		}
		wantFile(t, dir+"/f", "new")
	}
}
