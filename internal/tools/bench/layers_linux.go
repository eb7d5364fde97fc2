package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

var saveMiB = flag.Int("save-mib", 2048, "the size of the image in the save suite")

func init() {
	suites["layers"] = benchLayers
	suites["sharing"] = benchSharing
	suites["save"] = benchSave
}

// writeLayer writes an archive of count files beneath dir, ten to a directory.
func writeLayer(w io.Writer, dir string, count, size int) error {
	tw, content := tar.NewWriter(w), bytes.Repeat([]byte("x"), size)
	for i := range count {
		err := tw.WriteHeader(&tar.Header{Name: fmt.Sprintf("%s/%d/%d", dir, i/10, i), Mode: 0o644, Size: int64(size)})
		if err == nil {
			_, err = tw.Write(content)
		}
		if err != nil {
			return err
		}
	}
	return tw.Close()
}

// debianIn returns Debian as an image of one layer.
func (f *fixtures) debianIn(store string) (img rootfs.Image) {
	if path := f.debian(); f.err == nil {
		img, f.err = oci.Open(context.Background(), path, oci.WithStore(store))
	}
	return img
}

// extended returns base with one more layer, as writeLayer makes it.
func (f *fixtures) extended(store string, base rootfs.Image, dir string, count, size int) rootfs.Image {
	var s *image.Store
	if f.err == nil {
		s, f.err = image.OpenStore(store, true)
	}
	if f.err != nil {
		return base
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(writeLayer(w, dir, count, size)) }()
	img, err := s.Extend(context.Background(), image.Image(base), "", r, image.Config{})
	f.err = err
	return rootfs.Image(img)
}

// diskMiB measures directories together, so a file that they share counts once.
func (f *fixtures) diskMiB(dirs ...string) float64 {
	out, err := exec.Command("du", append([]string{"-sck"}, dirs...)...).Output()
	if f.err = cmp.Or(f.err, err); f.err != nil {
		return 0
	}
	fields := strings.Fields(string(out))
	kib, err := strconv.ParseFloat(fields[len(fields)-2], 64)
	f.err = err
	return kib / 1024
}

func benchLayers() error {
	var f fixtures
	defer f.close()
	store := f.disk()
	one := f.debianIn(store)
	many := one
	// These are the directories in which a command's start looks up the most.
	dirs := []string{"usr/lib", "usr/bin", "etc", "usr/local/bin", "opt"}
	for i := 1; i < 40; i++ {
		many = f.extended(store, many, fmt.Sprintf("%s/step%d", dirs[i%len(dirs)], i), 20, 1000)
	}
	const single, stacked = "fresh Run in 1 layer", "fresh Run in 40 layers"
	contenders := []contender{f.fresh(single, sandbox.WithOverlay(one)), f.fresh(stacked, sandbox.WithOverlay(many))}
	syscall.Sync() // or the fixtures' writeback would be timed
	t, err := f.race(*rounds, contenders...)
	if err != nil {
		return err
	}
	t.ratio(stacked, single, 1.2)
	return nil
}

// countingWriter adds up what a server sends.
type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func benchSharing() error {
	var f fixtures
	defer f.close()
	path, store := f.debian(), f.disk()
	if f.err != nil {
		return f.err
	}
	var sent atomic.Int64
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(countingWriter{w, &sent}, r)
	}))
	defer server.Close()
	base, errBase := tarball.LayerFromFile(path)
	bare, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	if err := cmp.Or(errBase, err); err != nil {
		return err
	}
	var disk, download []float64
	for i := range 5 {
		var own bytes.Buffer
		errLayer := writeLayer(&own, fmt.Sprint("app", i), 100, 4000)
		img, errImage := mutate.AppendLayers(bare, base, static.NewLayer(own.Bytes(), types.DockerUncompressedLayer))
		ref, err := name.ParseReference(fmt.Sprintf("%s/app:%d", server.Listener.Addr(), i))
		if err := cmp.Or(errLayer, errImage, err); err != nil {
			return err
		}
		if err := remote.Write(ref, img); err != nil {
			return err
		}
		if _, err := oci.Open(context.Background(), ref.String(), oci.WithStore(store)); err != nil {
			return err
		}
		disk, download = append(disk, f.diskMiB(store)), append(download, float64(sent.Load())/(1<<20))
	}
	fmt.Printf("one image takes %.0f MiB of disk, and %.0f MiB to download\n", disk[0], download[0])
	atMost("disk of five images on one base / of one", disk[4]/disk[0], 1.1)
	atMost("download of five images on one base / of one", download[4]/download[0], 1.1)
	return f.err
}

func benchSave() error {
	var f fixtures
	defer f.close()
	store, copies, saves := f.disk(), f.disk(), f.disk()
	// Language images have files of about this size on average.
	const fileSize, debianMiB = 48 << 10, 200
	img := f.extended(store, f.debianIn(store), "data", max(*saveMiB-debianMiB, 1)<<20/fileSize, fileSize)
	s := f.session(sandbox.WithOverlay(img))
	if f.err != nil {
		return f.err
	}
	made := 0
	var saved rootfs.Image
	const ours, peer = "Save after a two-byte change", "cp -al"
	save := contender{ours, func() (err error) {
		made++
		saved, err = s.Save(context.Background(), fmt.Sprint(saves, "/", made))
		return err
	}}
	before := f.diskMiB(store, saves)
	if err := errors.Join(running("", s, sandbox.Shell("echo >/etc/changed x")).run(), save.run()); err != nil {
		return err
	}
	// The disk is measured once the saved image has been used.
	if use := f.fresh("", sandbox.WithOverlay(saved)); f.err == nil {
		f.err = use.run()
	}
	more := f.diskMiB(store, saves) - before
	syscall.Sync()
	t, err := f.race(3, save, contender{peer, func() error {
		made++
		return capturing("", "cp", "-al", store+"/layers", fmt.Sprint(copies, "/", made)).run()
	}})
	if err != nil {
		return err
	}
	t.ratio(ours, peer, 0.5)
	atMost("MiB of disk that the saved image takes beside its base", more, 10)
	return nil
}
