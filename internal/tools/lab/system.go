//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/tools/lab/image"
	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// system is a guest's root file system that cannot be copied from the host's installed
// packages, and is unpacked from downloaded ones.
type system struct {
	name          string
	release, arch string
	packages      []string
	finish        func(ctx context.Context, tree string) error
}

// basePackages stand in for Debian's essential packages, many of which only serve to
// install others.
var basePackages = strings.Fields("base-files bash coreutils dash diffutils findutils grep gzip hostname libc-bin mawk netbase sed tar util-linux")

var (
	arm64System = &system{name: "arm64", arch: "arm64", finish: compilePython("/usr/bin/python3")}

	// Debian 12 has Docker 20.10, and an AppArmor that knows nothing of user namespaces.
	containerSystem = &system{
		name: "containers", release: "trixie", arch: "amd64", finish: finishContainerSystem,
		packages: strings.Fields("apparmor containernetworking-plugins docker.io docker-cli iproute2 make nodejs python3-pytest"),
	}
)

func (s *system) makeRoot(ctx context.Context) (rootDisk, error) {
	packages := slices.Concat(basePackages, requiredPackages, s.packages)
	// A build cache from the host is of use only to the host's own version of Go.
	goVersion, err := goTool(ctx, "amd64", "env", "GOVERSION")
	if err != nil {
		return rootDisk{}, err
	}
	key := sha256.Sum256(fmt.Append(nil, s.release, packages, goVersion, rootFiles, image.Dirs))
	dir, err := cached(fmt.Sprintf("%s-%x", s.name, key[:6]), func(dir string) error {
		work := filepath.Join(dir, "work")
		tree := filepath.Join(work, "tree")
		if err := s.fill(ctx, work, tree, packages); err != nil {
			return err
		}
		return errors.Join(makeDisk(ctx, filepath.Join(dir, "disk"), tree, 16), os.RemoveAll(work))
	})
	root := rootDisk{image: filepath.Join(dir, "disk")}
	for name, programs := range optionalPackages {
		if !slices.Contains(packages, name) {
			root.missing = append(root.missing, programs...)
		}
	}
	return root, err
}

func (s *system) fill(ctx context.Context, work, tree string, packages []string) error {
	a, err := privateApt(ctx, work, s.release, s.arch)
	if err != nil {
		return err
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		if err := errors.Join(os.MkdirAll(tree+"/usr/"+dir, 0o755), os.Symlink("usr/"+dir, tree+"/"+dir)); err != nil {
			return err
		}
	}
	if err := a.unpackWithDependencies(ctx, tree, packages...); err != nil {
		return err
	}
	// No install script has run, so the alternatives system has made no symlinks.
	if err := errors.Join(os.Symlink("mawk", tree+"/usr/bin/awk"), furnishRoot(tree)); err != nil {
		return err
	}
	return s.finish(ctx, tree)
}

// compilePython returns a step that compiles a tree's Python modules with the given
// interpreter. Compiling them at each start is slow under emulation.
func compilePython(interpreter ...string) func(ctx context.Context, tree string) error {
	return func(ctx context.Context, tree string) error {
		libraries, _ := filepath.Glob(tree + "/usr/lib/python3*")
		args := slices.Concat(interpreter[1:], []string{"-I", "-m", "compileall", "-q", "-s", tree, "-p", "/"}, libraries)
		_, err := output(exec.CommandContext(ctx, interpreter[0], args...))
		return err
	}
}

// finishContainerSystem adds the host's Go, and the files of the containers' image.
func finishContainerSystem(ctx context.Context, tree string) error {
	// The tree's Python is newer than the host's, and needs the tree's C library.
	libraries := tree + "/usr/lib/x86_64-linux-gnu"
	if err := compilePython(libraries+"/ld-linux-x86-64.so.2", "--library-path", libraries, tree+"/usr/bin/python3")(ctx, tree); err != nil {
		return err
	}
	goroot, err := goTool(ctx, "amd64", "env", "GOROOT")
	if err != nil {
		return err
	}
	link := []string{"cp", "-al", "-t", tree + job.ImageDir}
	for _, name := range image.System {
		link = append(link, tree+"/"+name)
	}
	for _, step := range [][]string{
		{"cp", "-RL", "--preserve=timestamps", goroot, tree + image.GoRoot},
		{"chmod", "-R", "u+w", tree + image.GoRoot}, // a toolchain in the module cache is read-only
		{"ldconfig", "-r", tree},
		{"mkdir", tree + job.ImageDir},
		link,
	} {
		if _, err := tool(ctx, "", step[0], step[1:]...); err != nil {
			return err
		}
	}
	return nil
}
