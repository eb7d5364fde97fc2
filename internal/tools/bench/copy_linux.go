package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

func init() { suites["copy"] = benchCopy }

// writeFiles makes a directory with count files of one size, 20 in each subdirectory.
func (f *fixtures) writeFiles(count, size int) string {
	dir, content := f.dir(), bytes.Repeat([]byte{'x'}, size)
	for i := 0; i < count && f.err == nil; i++ {
		name := fmt.Sprintf("%s/d%d/e%d/f%d", dir, i/400, i/20, i)
		f.err = errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644))
	}
	return dir
}

func benchCopy() error {
	var f fixtures
	defer f.close()
	for _, tree := range []struct{ name, dir string }{
		{"3,000 files of 4 KiB", f.writeFiles(3000, 4<<10)},
		{"one file of 128 MiB", f.writeFiles(1, 128<<20)},
	} {
		if err := errors.Join(f.raceCopies(tree.name, tree.dir, false), f.raceCopies(tree.name+", overlay", tree.dir, true)); err != nil {
			return err
		}
	}
	return f.err
}

// raceCopies copies src into a workspace and out again. cp works between the same two file
// systems, so it runs on the host unless one of them is an overlay.
func (f *fixtures) raceCopies(name, src string, overlay bool) error {
	ctx, workspace, out := context.Background(), f.dir(), f.dir()
	var opts []rootfs.WorkspaceOption
	if overlay {
		opts = append(opts, rootfs.CopyOnWrite())
	}
	s := f.session(sandbox.WithWorkspace(workspace, opts...), sandbox.WithReadOnly(src), sandbox.WithReadWrite(out), sandbox.WithStateDir(f.disk()))
	cp := func(name, from, to string) contender {
		if overlay {
			return running(name, s, sandbox.Command("cp", "-a", from, to))
		}
		return contender{name, func() error { return exec.Command("cp", "-a", from, to).Run() }}
	}
	if f.err != nil {
		return f.err
	}
	if err := s.CopyIn(ctx, src, "tree"); err != nil {
		return err
	}
	contenders := []contender{
		cp("cp -a in", src, s.Workdir()+"/copy"),
		{"CopyIn", func() error { return s.CopyIn(ctx, src, "copy") }},
		cp("cp -a out", s.Workdir()+"/tree", out+"/copy"),
		{"CopyOut", func() error { return s.CopyOut(ctx, "tree", out+"/copy") }},
	}
	clearIn, clearOut := running("", s, sandbox.Command("rm", "-rf", "copy")).run, func() error { return os.RemoveAll(out + "/copy") }
	fmt.Println(name)
	t, err := racePrepared(min(*rounds, 5), map[string]func() error{
		"cp -a in": clearIn, "CopyIn": clearIn, "cp -a out": clearOut, "CopyOut": clearOut,
	}, contenders...)
	if err != nil {
		return err
	}
	t.ratio("CopyIn", "cp -a in", 1.5)
	t.ratio("CopyOut", "cp -a out", 1.5)
	return s.Close()
}
