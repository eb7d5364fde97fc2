//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// A provider fills a directory with something that the tests of hosts use.
type provider func(ctx context.Context, s *stage, dir string) error

// providers holds each directory of job.Tools, by name.
var providers = map[string]provider{
	"bin":     buildPrograms,
	"gocache": warmBuildCache,
	"runc":    buildImitation,
	"runsc":   fromDebian("trixie", "runsc"),
	// A pod with a user namespace needs containerd 2 and runc 1.2.
	"containerd": fromDebian("forky", "containerd", "runc"),
	"kubelet":    fetchKubelet,
}

// provide stages the named tools, unless an earlier boot has.
func (s *stage) provide(ctx context.Context, names []string) error {
	for _, name := range names {
		dir := s.path(job.Tools + "/" + name)
		if _, err := os.Stat(dir); err == nil {
			continue
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := providers[name](ctx, s, dir); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// copyCached copies a directory of the cache to dir.
func copyCached(ctx context.Context, name, dir string, build func(dir string) error) error {
	source, err := cached(name, build)
	if err == nil {
		_, err = tool(ctx, "", "cp", "-aT", source, dir)
	}
	return err
}

func fromDebian(release string, packages ...string) provider {
	return func(ctx context.Context, _ *stage, dir string) error {
		return copyCached(ctx, strings.Join(append(packages, release), "-"), dir, func(dir string) error {
			work := filepath.Join(dir, "work")
			a, err := privateApt(ctx, work, release, "amd64")
			if err != nil {
				return err
			}
			return errors.Join(a.unpack(ctx, dir, packages...), os.RemoveAll(work))
		})
	}
}

func buildImitation(ctx context.Context, s *stage, dir string) error {
	if err := fromDebian("bookworm", "runc")(ctx, s, dir); err != nil {
		return err
	}
	return s.build(ctx, dir+"/container", s.module+"/internal/tools/lab/container")
}

func fetchKubelet(ctx context.Context, _ *stage, dir string) error {
	const pkg = "kubernetes-node=1.34"
	return copyCached(ctx, pkg, dir, func(dir string) error {
		work := filepath.Join(dir, "work")
		if _, err := tool(ctx, "", "micromamba", "create", "--yes", "--prefix", work, "--override-channels", "--channel", "conda-forge", "--no-deps", pkg); err != nil {
			return err
		}
		return errors.Join(copyEntry(work+"/bin/kubelet", dir+"/kubelet"), os.RemoveAll(work))
	})
}

// warmBuildCache gives a build cache that holds all that the tests' Go package
// imports. An emulated processor would take a quarter of an hour to compile that.
func warmBuildCache(ctx context.Context, s *stage, dir string) error {
	version, err := goTool(ctx, s.arch, "env", "GOVERSION")
	if err != nil {
		return err
	}
	err = copyCached(ctx, "gocache-"+version, dir, func(dir string) error {
		cmd := exec.CommandContext(ctx, "go", "test", ".")
		cmd.Dir = filepath.Join(s.module, hostTests, "testdata/go")
		cmd.Env = append(os.Environ(), "GOCACHE="+dir, "CGO_ENABLED=0", "GOFLAGS=", "GOENV=off", "GOTOOLCHAIN="+version)
		_, err := output(cmd)
		return err
	})
	// Every user of a container adds to it.
	return errors.Join(err, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() {
			return os.Chmod(path, 0o777)
		}
		return os.Chmod(path, 0o666)
	}))
}

// buildPrograms builds the sandbox command, and the README's first example.
func buildPrograms(ctx context.Context, s *stage, dir string) error {
	readme, err := os.ReadFile(s.module + "/README.md")
	if err != nil {
		return err
	}
	source, err := readmeProgram(string(readme))
	if err != nil {
		return err
	}
	main := filepath.Join(dir, "readme.go")
	if err := os.WriteFile(main, []byte(source), 0o644); err != nil {
		return err
	}
	return errors.Join(s.build(ctx, dir+"/sandbox", s.module+"/cmd/sandbox"), s.build(ctx, dir+"/readme", main), os.Remove(main))
}

// readmeProgram wraps the README's first example in a program. With an argument, the
// program adds the options that the text names between that example and the next.
func readmeProgram(readme string) (string, error) {
	parts := strings.Split(readme, "```")
	if len(parts) < 3 || !strings.HasPrefix(parts[1], "go\n") {
		return "", errors.New("README.md does not begin with an example in Go")
	}
	example := strings.TrimPrefix(parts[1], "go\n")
	var options string
	for _, match := range regexp.MustCompile("`(sandbox\\.\\w+\\([^`]*\\))`").FindAllStringSubmatch(parts[2], -1) {
		options += match[1] + ", "
	}
	return fmt.Sprintf(readmeWrapper, example, strings.Replace(example, "sandbox.New(", "sandbox.New("+options, 1)), nil
}

const readmeWrapper = `package main

import (
	"context"
	"log"
	"os"

	"github.com/sandbox/sandbox"
)

func asPrinted(ctx context.Context) error {
	%s
	return show(res, err)
}

func withOptions(ctx context.Context) error {
	%s
	return show(res, err)
}

func show(res *sandbox.Result, err error) error {
	if err != nil {
		return err
	}
	log.Printf("%%s%%s", res.Stdout, res.Stderr)
	return res.Err()
}

func main() {
	example := asPrinted
	if len(os.Args) > 1 {
		example = withOptions
	}
	if err := example(context.Background()); err != nil {
		log.Fatal(err)
	}
}
`
