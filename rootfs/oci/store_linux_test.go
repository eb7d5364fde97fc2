package oci_test

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func TestPruneSparesImagesInUse(t *testing.T) {
	s, server := newStore(t), it.Registry(t, nil)
	used, idle := s.open(it.Push(t, server, "used", oneFile(t, "1"))), s.open(it.Push(t, server, "idle", oneFile(t, "2")))
	l := s.lease(used, "")
	if removed, err := oci.Prune(t.Context(), time.Hour, oci.WithStore(s.dir)); err != nil || len(removed) != 0 {
		t.Errorf("pruned fresh images: %v, %v", removed, err)
	}
	if removed := s.prune(); len(removed) != 1 || !strings.Contains(removed[0].Refs[0], "/idle") {
		t.Errorf("removed %+v", removed)
	}
	if left := s.list(); len(left) != 1 || !left[0].InUse {
		t.Errorf("left %+v", left)
	}
	l.Release()
	s.prune()
	s.isEmpty()

	// An Image outlives a prune, even when its tag has moved on.
	it.Push(t, server, "idle", oneFile(t, "3"))
	s.holds(idle, map[string]string{"f": "2"})
}

func TestKilledPull(t *testing.T) {
	if ref := os.Getenv("TEST_PULL"); ref != "" {
		_, err := oci.Open(t.Context(), ref, oci.WithStore(os.Getenv("TEST_STORE")))
		t.Fatalf("the pull ended: %v", err)
	}
	const size = 1 << 20
	var stall atomic.Bool
	stalled := make(chan struct{}, 1)
	server := it.Registry(t, onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) {
		if len(blob) < size || !stall.Load() {
			_, _ = w.Write(blob)
			return
		}
		_, _ = w.Write(blob[:size/2])
		stalled <- struct{}{}
		<-r.Context().Done()
	}))
	content := noise(size)
	s, ref := newStore(t), it.Push(t, server, "app", oneFile(t, content))
	for _, after := range []func(){
		func() { s.prune(); s.isEmpty() },
		func() { s.holds(s.open(ref), map[string]string{"f": content}) },
	} {
		stall.Store(true)
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestKilledPull$")
		child.Env = append(os.Environ(), "TEST_PULL="+ref, "TEST_STORE="+s.dir)
		it.Must(t, child.Start())
		<-stalled
		s.prune()
		if work, _ := os.ReadDir(s.dir + "/tmp"); len(work) != 3 {
			t.Errorf("prune left a live pull with %v", work)
		}
		it.Must(t, child.Process.Kill())
		_ = child.Wait()
		stall.Store(false)
		after()
		if work, _ := os.ReadDir(s.dir + "/tmp"); len(work) != 0 {
			t.Errorf("left %v", work)
		}
	}
}

func TestFullDisk(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		s := newStore(t)
		it.Must(t, syscall.Mount("tmpfs", s.dir, "tmpfs", 0, "size=1m"))
		defer func() { it.Must(t, syscall.Unmount(s.dir, syscall.MNT_DETACH)) }()
		s.refuses(layered(t, []it.Entry{it.File("f", noise(2<<20))}), "no space left on device; prune")
		s.holds(s.open(layered(t, []it.Entry{it.File("f", "1")})), map[string]string{"f": "1"})
	})
}

func TestImageDamagedByACrashIsUnpackedAgain(t *testing.T) {
	s, ref := newStore(t), layered(t, []it.Entry{it.File("d/f", "content"), it.Link("l", "d/f"), it.Dir("theirs").WithOwner(7, 8)})
	dir := s.open(ref).String()
	only := func(pattern string) string {
		found, _ := filepath.Glob(s.dir + "/layers/*/" + pattern)
		if len(found) != 1 {
			t.Fatalf("%s matches %q", pattern, found)
		}
		return found[0]
	}
	reboot := func() {
		facts, err := os.ReadFile(only("trees/*/tree.json"))
		facts = regexp.MustCompile(`("boot": "[^"]*",\s*)?"inode"`).ReplaceAll(facts, []byte(`"boot": "an earlier boot", "inode"`))
		it.Must(t, errors.Join(err, os.WriteFile(only("trees/*/tree.json"), facts, 0), os.WriteFile(dir+"/unsynced", []byte("an earlier boot"), 0o600)))
	}
	unpacked := false
	notice := oci.WithProgress(func(oci.Progress) { unpacked = true })

	reboot()
	if s.open(ref, notice); unpacked {
		t.Error("an intact image was unpacked again")
	}
	for _, lost := range []string{"trees/*/rootfs/d/f", "trees/*/index", "pack", "layer.json"} {
		reboot()
		it.Must(t, errors.Join(os.Chmod(only(lost), 0o600), os.Truncate(only(lost), 0)))
		unpacked = false
		s.holds(s.open(ref, notice), map[string]string{"d/f": "content", "l": "content"})
		if unpacked == strings.HasPrefix(lost, "trees") {
			t.Errorf("without %s, fetched again: %v", lost, unpacked)
		}
	}
}

func TestStoreOfAnotherVersionOrUser(t *testing.T) {
	s, ref := newStore(t), layered(t)
	it.Must(t, os.WriteFile(s.dir+"/version", []byte("3\n"), 0o600))
	s.refuses(ref, `format version "3"`)
	testenv.Root(t)
	it.Must(t, os.Chown(s.dir, 1234, 1234))
	s.refuses(ref, "belongs to user 1234")
}

func TestDefaultStore(t *testing.T) {
	cache := it.TempDir(t)
	t.Setenv("XDG_CACHE_HOME", cache)
	if all, err := oci.List(t.Context()); err != nil || len(all) != 0 {
		t.Fatalf("%v, %v", all, err)
	}
	if _, err := oci.Prune(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	if made, _ := os.ReadDir(cache); len(made) > 0 {
		t.Errorf("looking made %v", made)
	}
	img, err := oci.Open(t.Context(), layered(t))
	if err != nil || !strings.HasPrefix(img.String(), filepath.Join(cache, "sandbox", "images")) {
		t.Errorf("stored in %s: %v", img, err)
	}
}
