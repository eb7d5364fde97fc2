package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

// tail keeps the end of what a command showed on the terminal.
type tail struct{ data []byte }

const tailSize = 4096

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p[max(0, len(p)-tailSize):]...)
	t.data = t.data[max(0, len(t.data)-tailSize):]
	return len(p), nil
}

// suggestDenial tells a failure that may be the sandbox's from a failed test.
func (t *tail) suggestDenial() bool {
	text := bytes.ToLower(t.data)
	return slices.ContainsFunc([]string{
		"no such file", "not found", "permission denied", "not permitted", "read-only file system", "enoent", "eacces", "erofs",
		"resolve host", "name resolution", "no such host", "network is unreachable", "eai_again", "unknownhost", "dial udp",
	}, func(symptom string) bool { return bytes.Contains(text, []byte(symptom)) })
}

// ownProgram is a program that the caller's shell would find outside the
// system's folders. If it is out of the sandbox's sight, another of its name
// runs, or none. The PATH inside keeps the caller's order, so one that is in
// sight is the one that runs.
type ownProgram struct{ name, found, target string }

func findOwnProgram(p *policy.Policy, words []string) *ownProgram {
	if len(words) == 0 || p.Image.Ref != "" || p.VM.Bundle != "" || p.Disabled {
		return nil
	}
	name := words[0]
	if !filepath.IsAbs(name) && slices.ContainsFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }) {
		return nil
	}
	found, err := exec.LookPath(name)
	if err != nil || !filepath.IsAbs(found) {
		return nil
	}
	target, err := filepath.EvalSymlinks(found)
	if err != nil || isSystemPath(found) && isSystemPath(target) {
		return nil
	}
	return &ownProgram{name, found, target}
}

func (o *ownProgram) visibleIn(ctx context.Context, session *sandbox.Session) bool {
	_, err := session.Stat(ctx, o.found)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)
}

func (o *ownProgram) warning() string {
	var flags []string
	for _, path := range []string{o.found, o.target} {
		if grant := grantFor(path); !isSystemPath(path) && !slices.Contains(flags, grant) {
			flags = append(flags, "--ro", grant)
		}
	}
	if o.name == o.found {
		return fmt.Sprintf("%s is not visible inside; allow with %s", shellWord(o.name), shellWords(flags))
	}
	return fmt.Sprintf("%s is %s outside, but another file or none inside; allow with %s", shellWord(o.name), shellWord(o.found), shellWords(flags))
}

func isSystemPath(path string) bool {
	return slices.ContainsFunc([]string{"/usr/", "/bin/", "/sbin/"}, func(dir string) bool { return strings.HasPrefix(path, dir) })
}

// grantFor returns a program's folder, unless that holds much else.
func grantFor(program string) string {
	if dir := filepath.Dir(program); dir != hostPath("~") && strings.Count(dir, "/") > 1 {
		return dir
	}
	return program
}
