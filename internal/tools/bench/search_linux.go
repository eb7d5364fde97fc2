package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/rootfs"
)

func init() { suites["search"] = benchSearch }

// benchSearch holds the tools glob and grep against find and grep -r, run inside. The tools also
// apply an ignore file of 100 rules, which the programs do not.
func benchSearch() error {
	var f fixtures
	defer f.close()
	dir := f.sources(50_000)
	for _, mode := range []struct {
		name string
		opts []rootfs.WorkspaceOption
	}{{"direct", nil}, {"copy-on-write", []rootfs.WorkspaceOption{rootfs.CopyOnWrite()}}} {
		s := f.session(sandbox.WithWorkspace(dir, mode.opts...))
		if f.err != nil {
			return f.err
		}
		set, ctx := agenttools.New(s), context.Background()
		grep := func(args agenttools.GrepArgs) func() (agenttools.Found, error) {
			return func() (agenttools.Found, error) { return set.Grep(ctx, args) }
		}
		for _, c := range []struct {
			tool    string
			search  func() (agenttools.Found, error)
			program []string
		}{
			{"glob *00.go", func() (agenttools.Found, error) { return set.Glob(ctx, agenttools.GlobArgs{Pattern: "*00.go"}) }, []string{"find", ".", "-name", "*00.go"}},
			{"glob *.go", func() (agenttools.Found, error) { return set.Glob(ctx, agenttools.GlobArgs{Pattern: "*.go"}) }, []string{"find", ".", "-name", "*.go"}},
			{"grep a word", grep(agenttools.GrepArgs{Pattern: "rareName"}), []string{"grep", "-r", "rareName"}},
			{"grep a pattern", grep(agenttools.GrepArgs{Pattern: `func (rare|odd)\w+\(`, IgnoreCase: true}), []string{"grep", "-riE", `func (rare|odd)\w+\(`}},
		} {
			tool := contender{mode.name + ": " + c.tool, func() error {
				found, err := c.search()
				if err == nil && len(found.Matches) < 499 {
					err = fmt.Errorf("found only %d", len(found.Matches))
				}
				return err
			}}
			program := running(strings.Join(c.program, " "), s, sandbox.Cmd{Args: c.program})
			t, err := f.race(min(*rounds, 3), tool, program)
			if err != nil {
				return err
			}
			t.ratio(tool.name, program.name, 2)
		}
	}
	return nil
}

// sources returns a tree of count files of about 2 KiB, ten to a directory. Every hundredth has a rare name.
func (f *fixtures) sources(count int) string {
	dir := f.disk() + "/w"
	write := func(name, text string) {
		if f.err == nil {
			f.err = errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644))
		}
	}
	body := strings.Repeat("// handle answers a request.\nfunc handle(r *Request) error {\n\treturn r.reply(nil)\n}\n\n", 24)
	for i := range count {
		text := body
		if i%100 == 0 {
			text += "func rareName() {}\n"
		}
		write(fmt.Sprintf("%s/d%d/e%d/p%d/f%d.go", dir, i/2500, i/100, i/10, i), text)
	}
	var rules strings.Builder
	for i := range 20 {
		fmt.Fprintf(&rules, "*.tmp%d\nbuild%[1]d/\n/out%[1]d\n*.x%[1]d[ab]\ndocs/**/gen%[1]d*\n", i)
	}
	write(dir+"/.gitignore", rules.String())
	return dir
}
