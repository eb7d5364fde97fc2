package main

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/firecracker/bundle"
)

const (
	guestProgram = "sandbox-guest"
	guestPackage = "github.com/sandbox/sandbox/cmd/" + guestProgram
)

func init() {
	register(command{
		name: "vm build", args: "DIR", summary: "Build the bundle that a microVM boots from",
		help: "DIR must be missing, empty or an earlier bundle. Use it with `sandbox run --vm DIR`.\n" +
			"Example: sandbox vm build --image debian:12 --kernel /boot/vmlinuz-$(uname -r) ./vm",
		setup: func(flags *pflag.FlagSet) action {
			var c bundle.Config
			image := flags.String("image", "", "the guest's root: a registry reference, directory or archive, `REF|DIR|TAR` (required)")
			pathVar(flags, &c.Kernel, "kernel", "the guest's kernel: a vmlinuz, vmlinux or Image `FILE` (required)")
			pathVar(flags, &c.Modules, "modules", "the kernel's modules, `DIR` (default: lib/modules/RELEASE beside the kernel's directory, or under /)")
			pathVar(flags, &c.Guest, "guest", "a static "+guestProgram+" `FILE` (default: the one beside this program or on PATH, else built with go)")
			return func(ctx context.Context, args []string) error {
				switch {
				case len(args) != 1:
					return errors.New("vm build needs one directory to write the bundle to; see `sandbox help vm build`")
				case *image == "" || c.Kernel == "":
					return errors.New("vm build needs --image and --kernel; see `sandbox help vm build`")
				}
				ctx, stop := interruptible(ctx)
				defer stop()
				return buildBundle(ctx, hostPath(args[0]), *image, c)
			}
		},
	})
}

func buildBundle(ctx context.Context, dir, image string, c bundle.Config) (err error) {
	// Check this first, so that a typo does not cost a long image pull.
	if _, err := os.Stat(c.Kernel); err != nil {
		return fmt.Errorf("--kernel: %w", err)
	}
	if c.Guest == "" {
		c.Guest = findGuest()
	}
	if c.Guest == "" {
		bin, err := os.MkdirTemp("", guestProgram)
		if err != nil {
			return err
		}
		defer os.RemoveAll(bin)
		c.Guest, err = compileGuest(ctx, bin)
		if err != nil {
			return err
		}
	}
	c.Image, err = openImage(ctx, image)
	if err != nil {
		return err
	}
	var step string
	bar := newProgress(step)
	c.Progress = func(now string, bytes int64) {
		if now != step {
			bar.finish()
			step, bar = now, newProgress("written")
			say("%s", step)
		}
		if bytes > 0 {
			bar.set(bytes, 0)
		}
	}
	err = bundle.Build(ctx, dir, c)
	bar.finish()
	if err == nil {
		say("built; try: %s", shellWords([]string{"sandbox", "doctor", "--vm", dir}))
	}
	return err
}

// findGuest looks for the guest program next to this one, and then on PATH. It skips
// a build with cgo enabled, which a plain `go install` may have linked dynamically.
func findGuest() string {
	self, _ := os.Executable()
	for _, name := range []string{filepath.Join(filepath.Dir(self), guestProgram), guestProgram} {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		if info, err := buildinfo.ReadFile(path); err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
			return path
		}
	}
	return ""
}

// compileGuest builds the guest program at this program's own version: from the
// current module if that has it, and otherwise from the published one.
func compileGuest(ctx context.Context, bin string) (string, error) {
	say("build the guest program")
	attempts := [][]string{{"install", "-trimpath", "-ldflags=-s -w", guestPackage}}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") && !strings.HasSuffix(info.Main.Version, "+dirty") {
		attempts = append(attempts, []string{"install", "-trimpath", "-ldflags=-s -w", guestPackage + "@" + info.Main.Version})
	}
	var why string
	for _, args := range attempts {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+bin)
		out, err := cmd.CombinedOutput()
		if err == nil {
			return filepath.Join(bin, guestProgram), nil
		}
		why = strings.TrimSpace(fmt.Sprintf("%v: %s", err, out))
	}
	return "", fmt.Errorf("cannot build the guest program (%s); build %s with CGO_ENABLED=0 and name it with --guest", why, guestPackage)
}
