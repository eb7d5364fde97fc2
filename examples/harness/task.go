package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/rootfs"
)

// failure means that a task ran and its test failed. Any other error means that it could not run.
type failure struct{ output string }

func (f *failure) Error() string { return f.output }

// runTask builds a task, starts its services, and runs its solution and then its test.
func (h *harness) runTask(ctx context.Context, dir string) error {
	scripts := []string{"solution.sh", "test.sh"}
	if h.unsolved {
		scripts = scripts[1:]
	}
	var commands []sandbox.Cmd
	for _, name := range scripts {
		script, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		// The scripts never become files inside, so the solution finds no test to read.
		cmd := sandbox.Shell(strings.ReplaceAll(strings.TrimPrefix(string(script), "\ufeff"), "\r\n", "\n"))
		cmd.Timeout, cmd.MergeOutput = h.timeout, true
		commands = append(commands, cmd)
	}
	img, err := h.build(ctx, dir)
	if err != nil {
		return err
	}

	// Each task has its own network, so any number of them can have a service named "db".
	network := sandbox.NewNetwork()
	services, err := os.ReadDir(filepath.Join(dir, "services"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, service := range services {
		if !service.IsDir() {
			continue
		}
		stop, err := h.startService(ctx, filepath.Join(dir, "services", service.Name()), network)
		if err != nil {
			return fmt.Errorf("service %s: %w", service.Name(), err)
		}
		defer stop()
	}

	session, stop, err := open(ctx, img, sandbox.WithNetwork(network, "main"))
	if err != nil {
		return err
	}
	defer stop()
	var log strings.Builder
	var res *sandbox.Result
	for i, cmd := range commands {
		if res, err = session.Run(ctx, cmd); err != nil {
			return err
		}
		fmt.Fprintf(&log, "\n--- %s: %s with code %d\n%s", scripts[i], res.Reason, res.ExitCode, res.Stdout)
	}
	if res.ExitCode != 0 {
		return &failure{log.String()}
	}
	return nil
}

func (h *harness) build(ctx context.Context, dir string) (rootfs.Image, error) {
	return dockerfile.Build(ctx, dir, dockerfile.WithImages(h.images...), dockerfile.WithSandbox(sandbox.WithEgressPolicy(h.builds)))
}

// startService runs an image's own command, and offers its exposed ports under its directory's name.
func (h *harness) startService(ctx context.Context, dir string, network *sandbox.Network) (stop func(), err error) {
	img, err := h.build(ctx, dir)
	if err != nil {
		return nil, err
	}
	config, err := img.Config()
	if err != nil {
		return nil, err
	}
	var ports []uint16
	for _, exposed := range config.Ports {
		port, err := strconv.ParseUint(strings.TrimSuffix(exposed, "/tcp"), 10, 16)
		if err != nil {
			return nil, fmt.Errorf("EXPOSE %s: a service can only offer TCP ports", exposed)
		}
		ports = append(ports, uint16(port))
	}
	session, stop, err := open(ctx, img, sandbox.WithNetwork(network, filepath.Base(dir), ports...))
	if err != nil {
		return nil, err
	}
	if _, err := session.Start(ctx, sandbox.Cmd{Args: slices.Concat(config.Entrypoint, config.Cmd)}); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// open starts what Docker calls a container. stop ends its processes and discards its files.
func open(ctx context.Context, img rootfs.Image, network sandbox.Option) (session *sandbox.Session, stop func(), err error) {
	sb, err := sandbox.NewContext(ctx, sandbox.WithOverlay(img), sandbox.WithDockerCompat(), network)
	if err != nil {
		return nil, nil, err
	}
	stop = func() { _ = sb.Close() }
	if session, err = sb.Open(ctx); err != nil {
		stop()
		return nil, nil, err
	}
	return session, stop, nil
}
