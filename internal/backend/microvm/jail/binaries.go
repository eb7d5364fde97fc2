// Package jail runs Firecracker under its jailer.
//
// Each VMM starts beneath a helper that is PID 1 of new PID, mount, IPC and
// network namespaces. The jail is a small tmpfs that only those see, so the
// VMM, its jail and its network all end with the helper, and the helper ends
// with the caller.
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
	Firecracker, Jailer string // absolute, and free of links
	Version             string
}

// Find checks the two programs. An empty name is looked up on PATH.
func Find(ctx context.Context, firecracker, jailer string) (Binaries, error) {
	var b Binaries
	var jailerVersion string
	var err error
	if b.Firecracker, b.Version, err = find(ctx, firecracker, "firecracker"); err == nil {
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
	if path, err = exec.LookPath(given); err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		// Not wrapped: exec.ErrNotFound stands for the caller's command.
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
