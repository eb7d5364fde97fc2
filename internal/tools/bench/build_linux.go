package main

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/sandbox/sandbox"
)

func init() { suites["build"] = benchBuild }

// benchBuild compiles part of Go's standard library from an empty cache, which
// starts a process for each package and opens many files.
func benchBuild() error {
	var f fixtures
	defer f.close()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("find Go: %w", err)
	}
	goRoot, dir := strings.TrimSpace(string(root)), f.dir()
	// Both write to the same disk, so that a private /tmp in memory is no advantage.
	args := []string{
		"sh", "-c", `cd "$1" && rm -rf cache && exec env -i TMPDIR="$1" GOCACHE="$1/cache" CGO_ENABLED=0 "$2/bin/go" build encoding/json regexp`,
		"sh", dir, goRoot,
	}
	sb := f.sandbox(sandbox.WithWorkspace(dir), sandbox.WithReadOnly(goRoot))
	t, err := f.race(9, capturing("build outside", args...), running("build inside", sb, sandbox.Cmd{Args: args}))
	if err != nil {
		return err
	}
	t.ratio("build inside", "build outside", 1.05)
	return nil
}
