package image_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

func mountTmpfs(t *testing.T, options string) string {
	t.Helper()
	dir := t.TempDir()
	it.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { it.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func bindMount(t *testing.T, from, to string) {
	t.Helper()
	it.Must(t, syscall.Mount(from, to, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { it.Must(t, syscall.Unmount(to, syscall.MNT_DETACH)) })
}

func remountReadOnly(t *testing.T, dir string) {
	t.Helper()
	it.Must(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
}

// listing describes the names and modes in a tree, and nothing for a missing one.
func listing(dir string) (all []string) {
	_ = filepath.Walk(dir, func(name string, info fs.FileInfo, _ error) error {
		if info != nil {
			all = append(all, info.Mode().String()+" "+name)
		}
		return nil
	})
	return all
}

// savesTo shows that a check, a failed save and a cancelled one leave the tree
// at around as it was, and that a save to dir then works, once.
func savesTo(t *testing.T, dir, around string) {
	t.Helper()
	// With subordinate ids, this user makes the tree's top someone else's.
	archive, config := it.Tar(t, it.File("d/f", "1")), image.Config{User: "7"}
	before := listing(around)
	unchanged := func(after string) {
		t.Helper()
		if got := listing(around); !slices.Equal(got, before) {
			t.Errorf("%s turned %q into %q", after, before, got)
		}
	}
	it.Must(t, image.CheckSave(dir, ""))
	unchanged("the check")
	if _, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir}, bytes.NewReader(archive[:1024]), config); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("half an archive: %v", err)
	}
	unchanged("a failure")
	ctx, cancel := context.WithCancel(t.Context())
	interrupted := io.MultiReader(bytes.NewReader(archive[:1024]), readerFunc(cancel), bytes.NewReader(archive[1024:]))
	if _, err := image.SaveArchive(ctx, image.Destination{Dir: dir}, interrupted, config); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	unchanged("a cancellation")

	saved, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir}, bytes.NewReader(archive), config)
	it.Must(t, err)
	_, err = image.SaveArchive(t.Context(), image.Destination{Dir: dir}, bytes.NewReader(archive), config)
	if errCheck := image.CheckSave(dir, ""); !errors.Is(err, fs.ErrExist) || !errors.Is(errCheck, fs.ErrExist) {
		t.Errorf("over an image, the save says %v and the check %v", err, errCheck)
	}
	l := lease(t, saved)
	defer l.Release()
	if got := names(t, l); l.UID != 7 || !slices.Equal(got, []string{"d/", "d/f"}) {
		t.Errorf("user %d has %q", l.UID, got)
	}
	// An image can hold set-id programs.
	private := func(dir string) bool {
		var st syscall.Stat_t
		return syscall.Stat(dir, &st) == nil && st.Mode&0o077 == 0 && int(st.Uid) == os.Geteuid()
	}
	if !private(dir) && !private(dir+"/layers") {
		t.Errorf("other users can reach the files: %q", listing(dir))
	}
}

// readerFunc is an empty reader that calls itself.
type readerFunc func()

func (f readerFunc) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestSaveToAMountPoint(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		for name, prepare := range map[string]func(t *testing.T, mounted string) string{
			"empty": func(_ *testing.T, mounted string) string { return mounted },
			"lost+found": func(t *testing.T, mounted string) string {
				it.Must(t, os.Mkdir(mounted+"/lost+found", 0o700))
				return mounted
			},
			"another user's": func(t *testing.T, mounted string) string {
				it.Must(t, os.Chown(mounted, 1234, 1234))
				return mounted
			},
			"through a symlink": func(t *testing.T, mounted string) string {
				link := t.TempDir() + "/link"
				it.Must(t, os.Symlink(mounted, link))
				return link
			},
			"bound from the same disk": func(t *testing.T, mounted string) string {
				it.Must(t, errors.Join(os.Mkdir(mounted+"/from", 0o755), os.Mkdir(mounted+"/to", 0o755)))
				bindMount(t, mounted+"/from", mounted+"/to")
				return mounted + "/to"
			},
			"in a read-only mount": func(t *testing.T, mounted string) string {
				it.Must(t, os.Mkdir(mounted+"/to", 0o755))
				bindMount(t, t.TempDir(), mounted+"/to")
				remountReadOnly(t, mounted)
				return mounted + "/to"
			},
		} {
			t.Run(name, func(t *testing.T) {
				mounted := mountTmpfs(t, "size=1m")
				savesTo(t, prepare(t, mounted), mounted)
			})
		}
	})
}

func TestSaveToAnotherUsersDirectory(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		volume, sticky, own := mountTmpfs(t, "mode=777"), mountTmpfs(t, "mode=1777"), mountTmpfs(t, "uid=1234,mode=755")
		it.Must(t, errors.Join(os.Chmod(filepath.Dir(volume), 0o755),
			os.Mkdir(sticky+"/d", 0o777), os.Chmod(sticky+"/d", 0o777), os.Mkdir(own+"/d", 0o755)))
		it.Must(t, errors.Join(syscall.Setegid(1234), syscall.Seteuid(1234)))
		defer func() { it.Must(t, errors.Join(syscall.Seteuid(0), syscall.Setegid(0))) }()
		savesTo(t, volume, volume)
		savesTo(t, sticky+"/d", sticky)
		savesTo(t, own+"/d", own)
	})
}

// readOnlyParent returns an empty directory in one that only root can write to.
func readOnlyParent(t *testing.T) (dir, parent string) {
	parent = it.TempDir(t)
	it.Must(t, errors.Join(os.Mkdir(parent+"/d", 0o755), os.Chmod(parent, 0o555)))
	return parent + "/d", parent
}

func TestSaveBeneathAnyParent(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		dir, parent := readOnlyParent(t)
		savesTo(t, dir, parent)
		parent = it.TempDir(t)
		savesTo(t, parent+"/not/yet/made", parent)
	})
}

func TestCheckSaveRefusesWhatSaveWould(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		readOnly, full, dir := mountTmpfs(t, ""), mountTmpfs(t, "size=4k"), t.TempDir()
		it.Must(t, errors.Join(
			os.Mkdir(readOnly+"/empty", 0o755), os.WriteFile(full+"/filler", make([]byte, 4096), 0o644),
			os.WriteFile(dir+"/file", nil, 0o644), os.Symlink("nowhere", dir+"/dangling"),
			os.MkdirAll(dir+"/mine/rootfs", 0o755), os.Mkdir(dir+"/odd", 0o755), os.WriteFile(dir+"/odd/lost+found", nil, 0o644)))
		remountReadOnly(t, readOnly)
		before := append(listing(dir), listing(full)...)
		for target, want := range map[string]error{
			readOnly + "/empty":                      syscall.EROFS,
			readOnly + "/missing":                    syscall.EROFS,
			readOnly + "/missing/too":                syscall.EROFS,
			full + "/new/image":                      syscall.ENOSPC,
			dir + "/file":                            fs.ErrExist,
			dir + "/file/image":                      syscall.ENOTDIR,
			dir + "/dangling":                        fs.ErrExist,
			dir + "/mine":                            fs.ErrExist,
			dir + "/odd":                             fs.ErrExist,
			dir + "/new/" + strings.Repeat("n", 256): syscall.ENAMETOOLONG,
		} {
			_, err := image.SaveArchive(t.Context(), image.Destination{Dir: target}, bytes.NewReader(it.Tar(t, it.File("f", "1"))), image.Config{})
			if errCheck := image.CheckSave(target, ""); !errors.Is(err, want) || !errors.Is(errCheck, want) {
				t.Errorf("%s: the save says %v and the check %v, want %v", target, err, errCheck, want)
			}
		}
		if got := append(listing(dir), listing(full)...); !slices.Equal(got, before) {
			t.Errorf("turned %q into %q", before, got)
		}
	})
}

func TestKilledSaveIsNoImageAndBlocksNoRetry(t *testing.T) {
	const targetVar = "SANDBOX_TEST_SAVE_TO"
	if dir := os.Getenv(targetVar); dir != "" {
		_, err := image.SaveArchive(t.Context(), image.Destination{Dir: dir}, os.Stdin, image.Config{})
		t.Fatalf("the save ended by itself: %v", err)
	}
	it.InMountNamespace(t, func(t *testing.T) {
		parent, mounted := t.TempDir(), mountTmpfs(t, "")
		archive := it.Tar(t, it.File("first", "1"), it.File("big", strings.Repeat("x", 4<<20)))
		retry := func(dir string) (image.Image, error) {
			return image.SaveArchive(t.Context(), image.Destination{Dir: dir}, bytes.NewReader(it.Tar(t, it.File("f", "1"))), image.Config{})
		}
		for _, dir := range []string{parent + "/image", mounted} {
			saver := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
			saver.Env = append(os.Environ(), targetVar+"="+dir)
			stdin, err := saver.StdinPipe()
			it.Must(t, errors.Join(err, saver.Start()))
			// More than a pipe holds, so the save is under way when this returns.
			_, err = stdin.Write(archive[:2<<20])
			it.Must(t, err)
			if dir == mounted {
				if _, err := retry(dir); !errors.Is(err, fs.ErrExist) {
					t.Errorf("beside a live save: %v", err)
				}
			}
			it.Must(t, saver.Process.Kill())
			_ = saver.Wait()

			if l, err := image.Dir(dir).Acquire(t.Context(), ""); err == nil {
				l.Release()
				t.Errorf("%s opens as an image", dir)
			}
			it.Must(t, image.CheckSave(dir, ""))
			saved, err := retry(dir)
			it.Must(t, err)
			if got := names(t, lease(t, saved)); !slices.Equal(got, []string{"f"}) {
				t.Errorf("%s holds %q", dir, got)
			}
		}
		beside, _ := os.ReadDir(parent)
		if within, _ := os.ReadDir(mounted); len(beside) != 1 || len(within) != 2 {
			t.Errorf("left %v and %v", beside, within)
		}
	})
}
