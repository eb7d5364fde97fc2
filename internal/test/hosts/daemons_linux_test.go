package hosts

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/tools/lab/image"
	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// Daemons run only in the lab's guests, and end when the guest does.

const imageName = "localhost/test:1"

// daemon starts a program, and returns the file that has its log.
func daemon(t *testing.T, args ...string) string {
	t.Helper()
	if os.Getenv("SANDBOX_LAB") != "1" {
		t.Fatalf("%s belongs in a guest", args[0])
	}
	log, err := os.Create("/run/" + filepath.Base(args[0]) + ".log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	t.Log(strings.TrimSpace(run(t, args[0], "--version")))
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return log.Name()
}

// await waits until a file that matches the pattern has the text, and returns its
// content. If none ever does, it prints the end of a daemon's log.
func await(t *testing.T, pattern, text, log string) string {
	t.Helper()
	for deadline := time.Now().Add(testbox.Patience); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			if data, _ := os.ReadFile(file); strings.Contains(string(data), text) {
				return string(data)
			}
		}
	}
	t.Fatalf("%s never had %q. The end of %s:\n%s", pattern, text, log, run(t, "tail", "-n", "30", log))
	return ""
}

func startContainerd(t *testing.T) {
	log := daemon(t, "containerd")
	await(t, log, "containerd successfully booted", log)
}

// once runs a set-up for the first test that needs it, and fails the later ones if it failed.
func once(setUp func(*testing.T)) func(*testing.T) {
	var tried, done bool
	return func(t *testing.T) {
		if !tried {
			tried = true
			setUp(t)
			done = true
		}
		if !done {
			t.Fatal("the set-up failed in an earlier test")
		}
	}
}

var startDocker = once(func(t *testing.T) {
	// dockerd gives up on a containerd of its own before an emulated one has started.
	startContainerd(t)
	log := daemon(t, "dockerd", "--iptables=false", "--bridge=none", "--containerd=/run/containerd/containerd.sock")
	await(t, log, "API listen on", log)
	run(t, "docker", "load", "--input", emptyImage(t))
	fillLayer(t, strings.TrimSpace(run(t, "docker", "inspect", "--format={{.GraphDriver.Data.UpperDir}}", imageName)))
})

// emptyImage returns an archive of an image with one empty layer. Its command serves
// for the process that holds a pod's namespaces.
func emptyImage(t *testing.T) string {
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=" + image.Path}, Cmd: []string{"sleep", "infinity"}},
	})
	if err == nil {
		img, err = mutate.AppendLayers(img, static.NewLayer(make([]byte, 1024), types.DockerUncompressedLayer))
	}
	archive := filepath.Join(t.TempDir(), "image.tar")
	if err == nil {
		err = tarball.WriteToFile(archive, name.MustParseReference(imageName), img)
	}
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

// fillLayer moves the image's files into its layer, behind the engine's back. Importing
// them would have an emulated processor hash half a gigabyte.
func fillLayer(t *testing.T, layer string) {
	for _, entry := range image.System {
		if err := os.Rename(filepath.Join(job.ImageDir, entry), filepath.Join(layer, entry)); err != nil {
			t.Fatal(err)
		}
	}
	if err := image.Furnish(layer); err != nil {
		t.Fatal(err)
	}
}

// install puts the programs and testdata where a host's scripts expect them.
func install(t *testing.T, root string) {
	run(t, "cp", tool("bin/sandbox"), tool("bin/readme"), root+"/usr/local/bin")
	run(t, "cp", "-RT", "testdata", root+"/mnt")
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}
