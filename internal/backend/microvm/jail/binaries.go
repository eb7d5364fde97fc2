// Package jail runs Firecracker, the virtual machine monitor (VMM), under its
// jailer. The jailer is a program that comes with Firecracker. It confines the VMM
// to a root directory and an unprivileged user, in case a guest takes the VMM over.
//
// On its own the jailer leaves files behind, and the VMM outlives whoever started
// it. So each VMM starts beneath a helper process (package helper) that is PID 1 of
// new PID, mount, IPC and network namespaces, and the jail is a small tmpfs that
// exists only in that mount namespace. The VMM, the jail and the network all end
// with the helper, and the helper ends with the caller.
//
// [Find] checks the two programs, [New] builds a jail, and [Jail.Start] starts the
// VMM in it. The caller reaches the VMM's sockets with [Jail.Dial].
package jail

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Oldest is the first Firecracker whose vsock survives a restore.
const Oldest = "1.16.1"

const remedyInstall = "install firecracker and jailer " + Oldest + " or later from https://github.com/firecracker-microvm/firecracker/releases"

// Binaries are a matching Firecracker and jailer.
type Binaries struct {
	Firecracker, Jailer string // absolute, with symlinks resolved
	Version             string
}

// Find checks the two programs. An empty name is looked up on PATH.
func Find(ctx context.Context, firecracker, jailer string) (Binaries, error) {
	var b Binaries
	var jailerVersion string
	var err error
	b.Firecracker, b.Version, err = find(ctx, firecracker, "firecracker")
	if err == nil {
		b.Jailer, jailerVersion, err = find(ctx, jailer, "jailer")
	}
	switch {
	case err != nil:
	case slices.Compare(numbers(b.Version), numbers(Oldest)) < 0:
		err = fmt.Errorf("%s is version %s, which is too old", b.Firecracker, b.Version)
	case jailerVersion != b.Version:
		err = fmt.Errorf("firecracker is version %s, but the jailer is version %s", b.Version, jailerVersion)
	default:
		return b, nil
	}
	if ctx.Err() != nil {
		return Binaries{}, ctx.Err()
	}
	return Binaries{}, &spec.UnsupportedError{Layer: spec.MicroVM, Cause: err, Remedy: remedyInstall}
}

func find(ctx context.Context, given, name string) (path, version string, err error) {
	if given == "" {
		given = name
	}
	path, err = exec.LookPath(given)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		// The error is not wrapped, because to the caller exec.ErrNotFound means
		// that its own command is missing.
		return "", "", fmt.Errorf("cannot find %s: %s", name, err.Error())
	}
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", "", fmt.Errorf("%s --version: %w", path, err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	program, version, _ := strings.Cut(strings.TrimSpace(line), " v")
	if !strings.EqualFold(program, name) || numbers(version) == nil {
		return "", "", fmt.Errorf("%s is not %s: its version is %.80q", path, name, line)
	}
	return path, version, nil
}

func numbers(version string) []int {
	n := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]); err != nil {
		return nil
	}
	return n
}
