package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func init() { suites["cli"] = benchCLI }

// benchCLI times the sandbox command as a whole process, in a git repository.
func benchCLI() error {
	var f fixtures
	defer f.close()
	binary, workspace := filepath.Join(f.dir(), "sandbox"), f.repository()
	if f.err != nil {
		return f.err
	}
	build := exec.Command("go", "build", "-o", binary, "github.com/sandbox/sandbox/cmd/sandbox")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w: %s", err, out)
	}
	const bare = "sandbox run --no-toolchains"
	t, err := f.race(*rounds,
		bubblewrap("--bind", workspace, workspace, "--chdir", workspace),
		capturing("sandbox version", binary, "version"),
		capturing(bare, binary, "run", "-w", workspace, "--no-toolchains", "--", "true"),
		capturing("sandbox run", binary, "run", "-w", workspace, "--", "true"),
	)
	if err != nil {
		return err
	}
	t.ratio(bare, "bubblewrap", 2)
	t.ratio("sandbox run", "bubblewrap", 2.2)
	return nil
}
