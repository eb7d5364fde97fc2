package dockerfile_test

import (
	"archive/tar"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

var (
	withBuildah = flag.Bool("buildah", false, "check the recorded results against buildah itself, as root")
	record      = flag.Bool("record", false, "with -buildah, record its results in testdata")
)

// A sample is a file of testdata/buildah. These of its sections are not files of the context:
//
//	args, target        for the build
//	setup               a script that adds to the context
//	needs ids           is there if a step uses a second user id
//	Dockerfile.classic  what buildah builds instead, if it cannot read the Dockerfile
//	buildah             what buildah made, less the base image
//	differences         lines that only buildah has (-) or lacks (+), after a reason (#)
type sample struct {
	path     string
	archive  *txtar.Archive
	sections map[string]string
}

const secret = "a secret"

func TestSameAsBuildah(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	world := testhost.New()
	defer world.Close()
	port := world.HTTP(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "downloaded") }))
	r := newRig(t)
	base := listing{}
	base.apply(t, tar.NewReader(strings.NewReader(testbox.HostFile(r.archive))))
	var peer *buildah
	if *withBuildah {
		peer = newBuildah(t, r.archive)
	}
	paths, err := filepath.Glob("testdata/buildah/*.txtar")
	if err != nil || len(paths) < 20 {
		t.Fatalf("found %d samples: %v", len(paths), err)
	}
	for _, path := range paths {
		s := readSample(t, path)
		if _, needsIDs := s.sections["needs ids"]; needsIDs && ids.For(0, 0, true).Kind == ids.Single {
			continue // TestUsers covers what such a caller gets
		}
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			dir := s.context(t)
			if peer != nil {
				s.checkRecord(t, peer.build(t, s, dir, "http://127.0.0.1:"+port, base))
			}
			opts := []dockerfile.Option{
				dockerfile.WithTarget(strings.TrimSpace(s.sections["target"])), dockerfile.WithSecret("token", []byte(secret)),
				dockerfile.WithArg("SERVER", "http://files.test:"+port),
				dockerfile.WithSandbox(sandbox.WithEgressPolicy(world.Policy("files.test:" + port))),
			}
			for _, arg := range lines(s.sections["args"]) {
				name, value, _ := strings.Cut(arg, "=")
				opts = append(opts, dockerfile.WithArg(name, value))
			}
			img, _ := r.build(t, dir, opts...)
			config, err := img.Config()
			must(t, err)
			documented := slices.DeleteFunc(lines(s.sections["differences"]), func(line string) bool { return line[0] == '#' })
			got := differences(lines(s.sections["buildah"]), describe(base, filesOf(t, img), config))
			if !slices.Equal(got, slices.Sorted(slices.Values(documented))) {
				t.Errorf("the differences from buildah are\n%s", strings.Join(got, "\n"))
			}
		})
	}
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == '\n' })
}

// mountPoints are what any RUN of buildah leaves in an image that lacks them.
var mountPoints = []string{
	"/dev drwxr-xr-x 0:0", "/proc drwxr-xr-x 0:0", "/run drwxr-xr-x 0:0", "/run/secrets drwxr-xr-x 0:0", "/sys drwxr-xr-x 0:0",
	`/etc/hostname -rwxr-xr-x 0:0 ""`, `/etc/hosts -rwxr-xr-x 0:0 ""`, `/etc/resolv.conf -rwxr-xr-x 0:0 ""`,
}

func differences(theirs, ours []string) (list []string) {
	for _, line := range slices.Concat(theirs, ours) {
		if !slices.Contains(ours, line) && !slices.Contains(mountPoints, line) {
			list = append(list, "- "+line)
		} else if !slices.Contains(theirs, line) {
			list = append(list, "+ "+line)
		}
	}
	slices.Sort(list)
	return list
}

func readSample(t *testing.T, path string) *sample {
	archive, err := txtar.ParseFile(path)
	must(t, err)
	s := &sample{path, archive, map[string]string{}}
	for _, f := range archive.Files {
		s.sections[f.Name] = string(f.Data)
	}
	return s
}

func (s *sample) context(t *testing.T) string {
	files := maps.Clone(s.sections)
	for _, name := range []string{"args", "target", "setup", "needs ids", "buildah", "differences"} {
		delete(files, name)
	}
	dir := testbox.MakeTree(t, files)
	setup := exec.Command("sh", "-ec", "umask 022; chmod -R u=rwX,go=rX .; find . -type f -exec chmod 644 {} +; "+
		"find . -name '*.sh' -exec chmod 755 {} +\n"+s.sections["setup"])
	setup.Dir = dir
	if out, err := setup.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func (s *sample) checkRecord(t *testing.T, made []string) {
	text := strings.Join(made, "\n") + "\n"
	if text == s.sections["buildah"] {
		return
	}
	if !*record {
		t.Fatalf("buildah now makes\n%s", text)
	}
	s.sections["buildah"] = text
	s.archive.Files = slices.DeleteFunc(s.archive.Files, func(f txtar.File) bool { return f.Name == "buildah" })
	s.archive.Files = append(s.archive.Files, txtar.File{Name: "buildah", Data: []byte(text)})
	must(t, os.WriteFile(s.path, txtar.Format(s.archive), 0o644))
}

// describe lists how an image's files differ from the base's, and then its configuration.
func describe(base, files listing, c rootfs.Config) (list []string) {
	if files["/bin/busybox"] == "" {
		base = nil // it is from scratch
	}
	for name, text := range files {
		if base[name] != text {
			list = append(list, name+" "+text)
		}
	}
	for name := range base {
		if files[name] == "" {
			list = append(list, name+" is deleted")
		}
	}
	slices.Sort(list)
	for _, entry := range slices.Sorted(slices.Values(c.Env)) {
		list = append(list, "Env "+entry)
	}
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		list = append(list, "Label "+key+"="+c.Labels[key])
	}
	add := func(name string, values ...string) {
		if len(values) > 0 && values[0] != "" {
			list = append(list, fmt.Sprintf("%s %q", name, values))
		}
	}
	add("Entrypoint", c.Entrypoint...)
	add("Cmd", c.Cmd...)
	add("User", c.User)
	add("WorkingDir", c.WorkingDir)
	add("Ports", c.Ports...)
	add("Volumes", c.Volumes...)
	add("StopSignal", c.StopSignal)
	add("Shell", c.Shell...)
	add("OnBuild", c.OnBuild...)
	if h := c.Healthcheck; h != nil {
		list = append(list, fmt.Sprintf("Healthcheck %q %v %v %v %d", h.Test, h.Interval, h.Timeout, h.StartPeriod, h.Retries))
	}
	return list
}

// buildah runs that program with a store and mounts of its own. It never pulls.
type buildah struct{ program, dir string }

func newBuildah(t *testing.T, archive string) *buildah {
	testenv.Root(t)
	b := &buildah{testenv.Program(t, "buildah"), imagetest.TempDir(t)}
	must(t, os.WriteFile(b.dir+"/token", []byte(secret), 0o600))
	dir := contextOf(t, "FROM scratch\nADD base.tar /\n")
	must(t, os.Link(archive, dir+"/base.tar"))
	b.bud(t, "-t", "base", dir)
	return b
}

func (b *buildah) run(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), b.program, append([]string{"--root", b.dir + "/root", "--runroot", b.dir + "/run", "--storage-driver", "vfs"}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir, "TMPDIR=" + b.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("buildah: %v\n%s", err, out)
	}
}

func (b *buildah) bud(t *testing.T, args ...string) {
	t.Helper()
	b.run(t, append([]string{"bud", "--pull-never", "--isolation", "chroot", "--format", "docker", "--identity-label=false"}, args...)...)
}

// build describes the image that buildah makes of a sample. It reads the exported layers itself,
// so that a fault of the store cannot be on both sides of the comparison.
func (b *buildah) build(t *testing.T, s *sample, dir, server string, base listing) []string {
	args := []string{"-t", "result", "--build-arg", "SERVER=" + server, "--secret", "id=token,src=" + b.dir + "/token", "--target", strings.TrimSpace(s.sections["target"])}
	for _, arg := range lines(s.sections["args"]) {
		args = append(args, "--build-arg", arg)
	}
	if s.sections["Dockerfile.classic"] != "" {
		args = append(args, "-f", dir+"/Dockerfile.classic")
	}
	b.bud(t, append(args, dir)...)
	exported := filepath.Join(t.TempDir(), "image.tar")
	b.run(t, "push", "result", "docker-archive:"+exported)
	img, err := tarball.ImageFromPath(exported, nil)
	must(t, err)
	layers, err := img.Layers()
	must(t, err)
	files := listing{}
	for _, layer := range layers {
		r, err := layer.Uncompressed()
		must(t, err)
		files.apply(t, tar.NewReader(r))
		must(t, r.Close())
	}
	file, err := img.ConfigFile()
	must(t, err)
	c := file.Config
	config := rootfs.Config{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Labels: c.Labels, StopSignal: c.StopSignal,
		Ports: slices.Sorted(maps.Keys(c.ExposedPorts)), Volumes: slices.Sorted(maps.Keys(c.Volumes)), Shell: c.Shell, OnBuild: c.OnBuild,
	}
	if h := c.Healthcheck; h != nil {
		config.Healthcheck = &rootfs.Healthcheck{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	}
	return describe(base, files, config)
}

// apply adds a layer of the vfs driver, which has no opaque directories.
func (l listing) apply(t *testing.T, layer *tar.Reader) {
	for {
		h, err := layer.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		dir, name := filepath.Split(filepath.Join("/", h.Name))
		if gone, deletes := strings.CutPrefix(name, ".wh."); deletes {
			maps.DeleteFunc(l, func(name, _ string) bool { return strings.HasPrefix(name+"/", dir+gone+"/") })
		} else {
			must(t, l.add(h, layer))
		}
	}
}
