package state_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func newDir(t *testing.T, base string) string {
	t.Helper()
	root, err := state.Open(base)
	it.Must(t, err)
	dir, err := root.New()
	it.Must(t, err)
	return dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// shut gives an entry mode 000, and to another user where the map has one.
func shut(t *testing.T, m ids.Map, path string) {
	uid, ok := m.UIDs.ToHost(42)
	gid, _ := m.GIDs.ToHost(42)
	if !ok {
		uid, gid = m.UIDs[0].Host, m.GIDs[0].Host
	}
	agent := owner.New(m)
	defer agent.Close()
	it.Must(t, agent.Set(unix.AT_FDCWD, []owner.Attr{{Name: path, UID: uid, GID: gid}}))
}

func nest(t *testing.T, dir string, depth int) {
	fd, err := unix.Open(dir, unix.O_PATH, 0)
	for range depth {
		it.Must(t, errors.Join(err, unix.Mkdirat(fd, "d", 0o700)))
		above := fd
		fd, err = unix.Openat(above, "d", unix.O_PATH, 0)
		unix.Close(above)
	}
	unix.Close(fd)
}

// scaled cuts an amount of work down for the emulated lab.
func scaled(n int) int {
	if testing.Short() {
		return n / 5
	}
	return n
}

func TestRemoveAndUsageCopeWithAnything(t *testing.T) {
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		m, outside, dir := ids.For(0, 0, true), t.TempDir(), newDir(t, "")
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
			t.Fatalf("not private: %v", err)
		}
		const size = 1 << 20
		data := make([]byte, size)
		it.Must(t, errors.Join(
			os.WriteFile(outside+"/keep", data, 0o644), os.Symlink(outside, dir+"/link"),
			os.MkdirAll(dir+"/a/b", 0o755), os.WriteFile(dir+"/a/b/f", data, 0o644), os.Link(dir+"/a/b/f", dir+"/a/same"),
			unix.Mkfifo(dir+"/a/fifo", 0o600)))
		for _, name := range []string{"a/b/f", "a/b", "a"} {
			shut(t, m, filepath.Join(dir, name))
		}
		meter := state.Meter{Map: m, Unlock: m.Kind != ids.Shifted && !owner.Usable(m)}
		flat, err := meter.Measure(t.Context(), dir)
		if err != nil || flat.Bytes < size || flat.Bytes > size+size/4 {
			t.Errorf("usage %+v, %v", flat, err)
		}
		depth := scaled(5000)
		nest(t, dir, depth)
		if deep, err := meter.Measure(t.Context(), dir); err != nil || deep.Entries != flat.Entries+int64(depth) {
			t.Errorf("%+v, and with %d nested directories %+v, %v", flat, depth, deep, err)
		}
		it.Must(t, state.Remove(dir, m))
		if exists(dir) || !exists(outside+"/keep") {
			t.Error("removed too little, or too much")
		}
		it.Must(t, state.Remove(dir, m))
	})
}

func TestSweepSparesTheLiving(t *testing.T) {
	if base := os.Getenv("TEST_BASE"); base != "" {
		fmt.Println(newDir(t, base))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	base := t.TempDir()
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestSweepSparesTheLiving$")
	child.Env = append(os.Environ(), "TEST_BASE="+base)
	_, errIn := child.StdinPipe()
	out, errOut := child.StdoutPipe()
	it.Must(t, errors.Join(errIn, errOut, child.Start()))
	lines := bufio.NewScanner(out)
	lines.Scan()
	theirs, mine, unrelated := lines.Text(), newDir(t, base), filepath.Join(base, ".sandbox-0-notes")
	it.Must(t, os.Mkdir(unrelated, 0o755))

	if state.Sweep(base); !exists(theirs) {
		t.Error("swept a live process's directory")
	}
	it.Must(t, child.Process.Kill())
	_ = child.Wait()
	if state.Sweep(base); exists(theirs) || !exists(mine) || !exists(unrelated) {
		t.Errorf("left: dead %v, own %v, unrelated %v", exists(theirs), exists(mine), exists(unrelated))
	}
	it.Must(t, state.Remove(mine, ids.Map{}))
}

func TestSweepLeavesWhatOthersPlanted(t *testing.T) {
	testenv.Root(t)
	base, victim := t.TempDir(), t.TempDir()
	link, foreign := state.Orphan(base), state.Orphan(base)
	it.Must(t, errors.Join(os.WriteFile(victim+"/f", nil, 0o644), os.Symlink(victim, link), os.Mkdir(foreign, 0o700), os.Chown(foreign, 1234, 1234)))
	if state.Sweep(base); !exists(victim+"/f") || !exists(foreign) {
		t.Error("swept another user's files")
	}
}

func TestNewRacesWithSweep(t *testing.T) {
	base, stop, stopped := t.TempDir(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				state.Sweep(base)
			}
		}
	}()
	defer func() { close(stop); <-stopped }()
	for range scaled(500) {
		dir := newDir(t, base)
		it.Must(t, os.WriteFile(dir+"/f", nil, 0o600))
		it.Must(t, errors.Join(os.Remove(dir+"/f"), state.Remove(dir, ids.Map{})))
	}
}

func TestRemoveOutlastsAShortageOfDescriptors(t *testing.T) {
	dir := newDir(t, t.TempDir())
	nest(t, dir, 3)
	var limit unix.Rlimit
	it.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	it.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	err := state.Remove(dir, ids.Map{})
	it.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, unix.EMFILE) {
		t.Fatalf("got %v", err)
	}
	for deadline := time.Now().Add(time.Minute); exists(dir); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the directory was left behind")
		}
	}
}
