package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"strconv"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func init() {
	suites["image"] = benchImage
	suites["unpack"] = benchUnpack
}

// debian is the tarball that examples/harness/debian.sh makes.
func (f *fixtures) debian() string {
	path := cmp.Or(os.Getenv("SANDBOX_TEST_DEBIAN"), "/var/cache/sandbox-test/debian.tar.gz")
	if _, err := os.Stat(path); err != nil && f.err == nil {
		f.err = fmt.Errorf("%w; run examples/harness/debian.sh as root", err)
	}
	return path
}

// disk returns a new directory beside the sandboxes' state directories. It is
// removed at the end, whoever owns the files in it.
func (f *fixtures) disk() (dir string) {
	var root *state.Root
	if f.err == nil {
		root, f.err = state.Open("")
	}
	if f.err == nil {
		dir, f.err = root.New()
		if f.err == nil {
			f.cleanup = append(f.cleanup, func() { _ = state.Remove(dir, ids.For(0, 0, true)) })
		}
	}
	return dir
}

// grown returns a copy of img with 100,000 more files.
func (f *fixtures) grown(img rootfs.Image) (big rootfs.Image) {
	s, dir := f.session(sandbox.WithOverlay(img)), f.disk()
	if f.err == nil {
		f.err = running("", s, sandbox.Shell("for d in $(seq 1000); do mkdir -p /many/$d && cd /many/$d && touch $(seq 100) || exit; done")).run()
	}
	if f.err == nil {
		big, f.err = s.Save(context.Background(), dir+"/big")
		f.err = errors.Join(f.err, s.Close())
	}
	return big
}

// runc runs the trivial program in root, by runc's own default configuration.
func (f *fixtures) runc(root string) contender {
	bundle := f.disk()
	args := []string{"spec", "--bundle", bundle}
	if os.Geteuid() != 0 {
		args = append(args, "--rootless")
	}
	if f.err == nil {
		f.err = cmp.Or(exec.Command("runc", args...).Run(), editRuncConfig(bundle+"/config.json", root))
	}
	return capturing("runc run", "runc", "--root", bundle+"/state", "run", "--bundle", bundle, "bench-"+strconv.Itoa(os.Getpid()))
}

func editRuncConfig(path, root string) error {
	var config, process map[string]json.RawMessage
	data, err := os.ReadFile(path)
	if err := cmp.Or(err, json.Unmarshal(data, &config), json.Unmarshal(config["process"], &process)); err != nil {
		return err
	}
	process["terminal"], process["args"] = []byte("false"), fmt.Appendf(nil, "[%q]", program)
	config["process"], _ = json.Marshal(process)
	config["root"], _ = json.Marshal(struct {
		Path     string `json:"path"`
		ReadOnly bool   `json:"readonly"`
	}{root, true})
	data, _ = json.Marshal(config)
	return os.WriteFile(path, data, 0o600)
}

func benchImage() error {
	var f fixtures
	defer f.close()
	tarball, store := f.debian(), f.disk()
	if f.err != nil {
		return f.err
	}
	img, err := oci.Open(context.Background(), tarball, oci.WithStore(store))
	if err != nil {
		return err
	}
	lease, err := image.Image(img).Acquire(context.Background(), "")
	if err != nil {
		return err
	}
	defer lease.Release()
	const small, large = "fresh Run in Debian", "fresh Run in Debian + 100,000 files"
	contenders := []contender{
		bubblewrap(),
		f.runc(lease.Lower.Dirs[0]),
		f.fresh("fresh Run, no image"),
		f.fresh(small, sandbox.WithOverlay(img)),
		f.fresh(large, sandbox.WithOverlay(f.grown(img))),
	}
	syscall.Sync() // or the fixtures' writeback would be timed
	t, err := f.race(*rounds, contenders...)
	if err != nil {
		return err
	}
	for _, name := range []string{small, large} {
		t.ratio(name, "bubblewrap", 1.3)
		t.ratio(name, "runc run", 0.3)
	}
	return nil
}

func benchUnpack() error {
	var f fixtures
	defer f.close()
	tarball, dir := f.debian(), f.disk()
	// Nothing is removed until the end, as that would slow the next contender.
	into := func(name string, unpack func(dir string) error) contender {
		return contender{name, func() error {
			fresh, err := os.MkdirTemp(dir, "")
			if err != nil {
				return err
			}
			return unpack(fresh)
		}}
	}
	ours := into("oci.Open", func(dir string) error {
		_, err := oci.Open(context.Background(), tarball, oci.WithStore(dir))
		return err
	})
	t, err := f.race(5, ours, into("tar -xzf", func(dir string) error {
		return capturing("", "tar", "-xzf", tarball, "-C", dir, "--exclude=./dev/*").run()
	}))
	if err != nil {
		return err
	}
	t.ratio("oci.Open", "tar -xzf", 1.2)
	grew, err := heapGrowth(ours.run)
	atMost("MiB that the heap grows while unpacking", grew, 32)
	return err
}

// heapGrowth samples the heap, garbage included, while work runs.
func heapGrowth(work func() error) (mib float64, err error) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() float64 {
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64()) / (1 << 20)
	}
	runtime.GC()
	before, done := heap(), make(chan error)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return mib, err
		case <-time.After(time.Millisecond):
			mib = max(mib, heap()-before)
		}
	}
}
