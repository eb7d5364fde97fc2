package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

func lease(t *testing.T, im image.Image) *image.Lease {
	t.Helper()
	l, err := im.Acquire(t.Context(), "")
	it.Must(t, err)
	t.Cleanup(l.Release)
	return l
}

func names(t *testing.T, l *image.Lease) (all []string) {
	var buf bytes.Buffer
	it.Must(t, l.Tar(t.Context(), &buf))
	for tr := tar.NewReader(&buf); ; {
		h, err := tr.Next()
		if err != nil {
			return all
		}
		all = append(all, h.Name)
	}
}

func TestAcquireRefuses(t *testing.T) {
	with := func(manifest string) string {
		dir := t.TempDir()
		it.Must(t, os.WriteFile(dir+"/sandbox-image.json", []byte(manifest), 0o644))
		return dir
	}
	for dir, words := range map[string]string{
		"":                     "empty rootfs.Image",
		"/no/such":             "no such file",
		os.DevNull:             "not a directory",
		"/":                    "host's root",
		with("{"):              "damaged",
		with(`{"version": 3}`): "format version 3",
		with(`{"version": 2}`): "lists 0 layers",
		with(`{"version": 1}`): "no such file",
	} {
		if _, err := image.Dir(dir).Acquire(t.Context(), ""); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", dir, err, words)
		}
	}
}

func TestPlainDirectory(t *testing.T) {
	dir := t.TempDir()
	it.Must(t, errors.Join(os.Mkdir(dir+"/etc", 0o755), os.Symlink("/accounts", dir+"/etc/passwd"),
		os.WriteFile(dir+"/accounts", []byte("root:x:0:0::/inside:/bin/sh\n"), 0o644)))
	l := lease(t, image.Dir(dir))
	if l.Home != "/inside" {
		t.Errorf("the link did not resolve in the image: home is %q", l.Home)
	}
	key := func() string {
		key, err := l.Key(t.Context())
		it.Must(t, err)
		return key
	}
	first, second := key(), key()
	it.Must(t, os.WriteFile(dir+"/etc/new", nil, 0o644))
	if third := key(); first != second || first == third {
		t.Errorf("keys %s, %s, and after a change %s", first, second, third)
	}
}

func TestAnotherUsersDirectoryIsCopied(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		const dir = "/etc" // root's, and holds files that others cannot read
		l := lease(t, image.Dir(dir))
		if image.Foreign(dir) == ids.Root() || (l.Lower.Dirs[0] == dir) != ids.Root() {
			t.Fatalf("the lower directory is %s", l.Lower.Dirs[0])
		}
		var st syscall.Stat_t
		if err := syscall.Stat(l.Lower.Dirs[0]+"/passwd", &st); err != nil || int(st.Uid) != os.Geteuid() {
			t.Errorf("passwd belongs to %d, %v", st.Uid, err)
		}
		l.Release()
		if _, err := os.Stat(l.Lower.Dirs[0]); l.Lower.Dirs[0] != dir && err == nil {
			t.Error("the copy outlived its lease")
		}
	})
}

func TestSave(t *testing.T) {
	lower, upper, parent := t.TempDir(), t.TempDir(), it.TempDir(t)
	it.Must(t, errors.Join(
		os.MkdirAll(lower+"/etc", 0o755), os.WriteFile(lower+"/etc/hosts", []byte("image"), 0o644),
		os.MkdirAll(upper+"/etc", 0o755), os.WriteFile(upper+"/etc/hosts", []byte("edited"), 0o644),
		os.MkdirAll(upper+"/home", 0o755), os.WriteFile(upper+"/home/.wh.f", nil, 0o644)))
	l, uppers := lease(t, image.Dir(lower)), []image.Upper{{Dir: upper, At: "/"}}

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := image.Save(canceled, image.Destination{Dir: parent + "/x"}, l, uppers); !errors.Is(err, context.Canceled) {
		t.Errorf("canceled: %v", err)
	}
	if _, err := image.Save(t.Context(), image.Destination{Dir: lower + "/x"}, l, uppers); err == nil {
		t.Error("saved into the image itself")
	}
	saved, err := image.Save(t.Context(), image.Destination{Dir: parent + "/saved"}, l, uppers)
	it.Must(t, err)
	if _, err := image.Save(t.Context(), image.Destination{Dir: parent + "/saved"}, l, uppers); !errors.Is(err, fs.ErrExist) {
		t.Errorf("over an image: %v", err)
	}
	if left, _ := os.ReadDir(parent); len(left) != 1 {
		t.Errorf("left %v", left)
	}
	again := lease(t, saved)
	if got, want := names(t, again), []string{"etc/", "etc/hosts", "home/", "home/.wh.f"}; !slices.Equal(got, want) {
		t.Errorf("saved %q, want %q", got, want)
	}
	if hosts, _ := os.ReadFile(again.Lower.Dirs[0] + "/etc/hosts"); string(hosts) != "edited" {
		t.Errorf("hosts is %q", hosts)
	}
}

func TestSaveArchive(t *testing.T) {
	archive, dir := it.Tar(t, it.File("d/f", "1")), it.TempDir(t)
	if _, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir + "/x"}, bytes.NewReader(archive[:1024]), image.Config{}); err == nil {
		t.Error("saved an archive without its end")
	}
	saved, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir + "/x"}, bytes.NewReader(archive), image.Config{User: "7"})
	it.Must(t, err)
	if l := lease(t, saved); l.UID != 7 || !slices.Equal(names(t, l), []string{"d/", "d/f"}) {
		t.Errorf("user %d has %q", l.UID, names(t, l))
	}
}

// Overlayfs cannot copy up a file whose group the sandbox does not map.
func TestImageOfAnotherGroupIsCopied(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		dir := it.TempDir(t)
		it.Must(t, errors.Join(os.Chown(dir, 1234, 1234), os.Chmod(dir+"/..", 0o755), os.Chmod(dir+"/../..", 0o755)))
		as := func(gid int, work func()) {
			it.Must(t, errors.Join(syscall.Setegid(gid), syscall.Seteuid(1234)))
			defer func() { it.Must(t, errors.Join(syscall.Seteuid(0), syscall.Setegid(0))) }()
			work()
		}
		as(1234, func() {
			_, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir + "/saved"}, bytes.NewReader(it.Tar(t, it.File("f", "1"))), image.Config{})
			it.Must(t, err)
		})
		for _, gid := range []int{1234, 1235, 1236} {
			as(gid, func() {
				var st syscall.Stat_t
				if err := syscall.Stat(lease(t, image.Dir(dir+"/saved")).Lower.Dirs[0]+"/f", &st); err != nil || int(st.Gid) != gid {
					t.Errorf("for group %d the file has group %d, %v", gid, st.Gid, err)
				}
			})
		}
	})
}

func TestLinksInAnImageDirectoryAreNotFollowed(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		dir, outside := it.TempDir(t)+"/saved", it.TempDir(t)
		saved, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir}, bytes.NewReader(it.Tar(t, it.File("f", "1"))), image.Config{})
		it.Must(t, err)
		trees := dir + "/layers/0/trees"
		it.Must(t, errors.Join(os.Rename(trees, dir+"/aside"), os.Symlink(outside, trees)))
		if got := names(t, lease(t, saved)); !slices.Equal(got, []string{"f"}) {
			t.Errorf("holds %q", got)
		}
		if made, _ := os.ReadDir(outside); len(made) > 0 {
			t.Errorf("made %v outside", made)
		}
		it.Must(t, errors.Join(os.Rename(dir+"/layers/0", outside+"/0"), os.Symlink(outside+"/0", dir+"/layers/0")))
		if _, err := saved.Acquire(t.Context(), ""); err == nil {
			t.Error("took a link for the layer")
		}
	})
}
