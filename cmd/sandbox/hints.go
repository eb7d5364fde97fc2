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
	"strconv"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/toolchain"
	"github.com/sandbox/sandbox/policy"
)

// tail keeps the last bytes that a command wrote to the terminal.
type tail struct{ data []byte }

const tailSize = 4096

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p[max(0, len(p)-tailSize):]...)
	t.data = t.data[max(0, len(t.data)-tailSize):]
	return len(p), nil
}

// looksLikeDenial guesses from the command's output whether the sandbox caused its
// failure. It only decides whether to print a hint.
func (t *tail) looksLikeDenial() bool {
	text := bytes.ToLower(t.data)
	return slices.ContainsFunc([]string{
		"no such file", "not found", "permission denied", "not permitted", "read-only file system", "enoent", "eacces", "erofs",
		"resolve host", "name resolution", "no such host", "network is unreachable", "eai_again", "unknownhost", "dial udp",
		"econnrefused", "connection refused",
	}, func(symptom string) bool { return bytes.Contains(text, []byte(symptom)) })
}

// looksUnauthorized guesses from the command's output whether a server wanted credentials.
func (t *tail) looksUnauthorized() bool {
	text := bytes.ToLower(t.data)
	return slices.ContainsFunc([]string{
		"unauthorized", "e401", "eneedauth", " 401", "403 forbidden", "authentication failed", "could not read username", "user for ",
	}, func(symptom string) bool { return bytes.Contains(text, []byte(symptom)) })
}

// namedDescriptor returns the first path among the arguments that a shell makes for <(...), or "".
func namedDescriptor(args []string) string {
	for _, arg := range args {
		name := arg[strings.LastIndexByte(arg, '=')+1:]
		dir, number := filepath.Split(name)
		if fd, err := strconv.Atoi(number); err == nil && fd > 2 && (dir == "/dev/fd/" || dir == "/proc/self/fd/") {
			return name
		}
	}
	return ""
}

// userProgram is a program that the caller's shell would find outside the system
// directories, such as in ~/bin. If the sandbox cannot see it, the command runs a
// different program of the same name or fails, and the user gets a warning. If the
// sandbox can see it, it is the one that runs, because PATH keeps its order inside.
//
// name is what the user typed, found is the result of the PATH lookup, and target is
// found with its symlinks resolved.
type userProgram struct{ name, found, target string }

func findUserProgram(p *policy.Policy, words []string) *userProgram {
	if len(words) == 0 || p.Image.Ref != "" || p.VM.Bundle != "" || p.Disabled {
		return nil
	}
	name := words[0]
	// With toolchains, the library warns of each program on PATH that it cannot show.
	setsPath := slices.ContainsFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") })
	if !filepath.IsAbs(name) && (setsPath || *p.Toolchains) {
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
	return &userProgram{name, found, target}
}

func (o *userProgram) visibleIn(ctx context.Context, session *sandbox.Session) bool {
	_, err := session.Stat(ctx, o.found)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)
}

func (o *userProgram) warning() string {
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

// grantFor returns the path to advise for --ro. That is the program's installation or its
// directory, unless that is the home or a top-level directory, which would expose too much.
func grantFor(program string) string {
	if dir := toolchain.Installation(program); strings.Count(dir, "/") > 1 {
		return dir
	}
	if dir := filepath.Dir(program); dir != hostPath("~") && strings.Count(dir, "/") > 1 {
		return dir
	}
	return program
}
