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
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// stage is a directory that holds what the boots of one architecture share: the checkout,
// the test binaries and the guest's runner.
type stage struct {
	dir    string
	arch   string           // as in GOARCH
	module string           // the checkout's directory
	built  map[string]error // by import path
}

func goTool(ctx context.Context, arch string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	return output(cmd)
}

func newStage(ctx context.Context, dir, arch string) (*stage, error) {
	module, err := goTool(ctx, arch, "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return nil, err
	}
	s := &stage{dir: dir, arch: arch, module: module, built: map[string]error{}}
	if err := os.MkdirAll(s.path(job.KernelDir), 0o755); err != nil {
		return nil, err
	}
	if err := s.build(ctx, s.path(job.Dir+"/guest"), filepath.Join(module, "internal/tools/lab/guest")); err != nil {
		return nil, err
	}
	return s, filepath.WalkDir(module, func(path string, d fs.DirEntry, err error) error {
		if err == nil {
			if d.Name() == ".git" && d.IsDir() {
				return filepath.SkipDir
			}
			err = copyEntry(path, s.path(job.Source+strings.TrimPrefix(path, module)))
		}
		if errors.Is(err, fs.ErrNotExist) { // a temporary file that was deleted during the walk
			return nil
		}
		return err
	})
}

func (s *stage) build(ctx context.Context, program, source string) error {
	_, err := goTool(ctx, s.arch, "build", "-buildvcs=false", "-ldflags=-w", "-o", program, source)
	return err
}

// path returns where a path of the guest is staged.
func (s *stage) path(guest string) string { return s.dir + strings.TrimPrefix(guest, job.Dir) }

// tests builds the packages' test binaries. As with go test, a package that does not
// build counts as a failure, and the others still run.
func (s *stage) tests(ctx context.Context, patterns, omit []string) (tests []job.Test, broken []string, err error) {
	if len(patterns) == 0 {
		return nil, nil, nil
	}
	const format = "{{if or .TestGoFiles .XTestGoFiles .Error}}{{.ImportPath}}\t{{.Dir}}{{end}}"
	list, err := goTool(ctx, s.arch, append([]string{"list", "-e", "-f", format}, patterns...)...)
	if err != nil {
		return nil, nil, err
	}
	if list == "" {
		return nil, nil, fmt.Errorf("no tests in %s", strings.Join(patterns, " "))
	}
	for line := range strings.SplitSeq(list, "\n") {
		pkg, dir, _ := strings.Cut(line, "\t")
		if slices.ContainsFunc(omit, func(top string) bool { return pathname.Within(dir, filepath.Join(s.module, top)) }) {
			continue
		}
		test := job.Test{
			Package: pkg,
			Binary:  filepath.Join(job.Dir, "bin", pkg+".test"),
			Dir:     job.Source + strings.TrimPrefix(dir, s.module),
		}
		if _, tried := s.built[pkg]; !tried {
			_, s.built[pkg] = goTool(ctx, s.arch, "test", "-c", "-vet=off", "-ldflags=-w", "-o", s.path(test.Binary), pkg)
		}
		if err := s.built[pkg]; err != nil {
			broken = append(broken, fmt.Sprintf("%v\nFAIL\t%s [build failed]\n", err, pkg))
		} else {
			tests = append(tests, test)
		}
	}
	return tests, broken, ctx.Err()
}

// files stages what -file and -kvm ask for.
func (s *stage) files(ctx context.Context, c config) ([]job.File, error) {
	var wanted []job.File
	if c.kvm {
		for _, name := range []string{"firecracker", "jailer"} {
			path, err := exec.LookPath(name)
			if err != nil {
				return nil, fmt.Errorf("-kvm: %w", err)
			}
			wanted = append(wanted, job.File{From: path, To: "/usr/local/bin/" + name})
		}
	}
	for _, pair := range c.files {
		src, dst := splitFile(pair)
		wanted = append(wanted, job.File{From: src, To: dst})
	}
	if err := os.RemoveAll(s.path(job.Dir + "/files")); err != nil {
		return nil, err
	}
	if err := os.Mkdir(s.path(job.Dir+"/files"), 0o755); err != nil {
		return nil, err
	}
	for i, f := range wanted {
		wanted[i].From = fmt.Sprintf("%s/files/%d", job.Dir, i)
		if _, err := tool(ctx, "", "cp", "-RH", "--preserve=mode,timestamps", "--", f.From, s.path(wanted[i].From)); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}
