package main

import (
	"context"
	"fmt"
	"os/exec"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/rootfs"
)

func init() { suites["tools"] = benchTools }

// benchTools times the shell tool. In a copy-on-write workspace each call also syncs, and takes
// the checkpoints that undo needs.
func benchTools() error {
	f := new(fixtures)
	defer f.close()
	const (
		nothing = "true"
		oneFile = "echo $RANDOM >note"
	)
	shell := func(name, command string, opts ...sandbox.Option) contender {
		session := f.session(opts...)
		if f.err != nil {
			return contender{}
		}
		set := agenttools.New(session)
		return contender{name, func() error {
			out, err := set.Shell(context.Background(), agenttools.ShellArgs{Command: command})
			if err == nil && out.Result.Err() != nil {
				err = fmt.Errorf("%w: %s", out.Result.Err(), out)
			}
			return err
		}}
	}
	bash := func(name, command string) contender {
		dir := f.dir()
		return contender{name, func() error {
			cmd := exec.Command("bash", "-c", command)
			cmd.Dir = dir
			_, err := cmd.CombinedOutput()
			return err
		}}
	}
	for _, c := range [][2]string{{"writes nothing", nothing}, {"writes a file", oneFile}} {
		peer, direct, copied := "bash -c, "+c[0], "shell, direct, "+c[0], "shell, copy-on-write, "+c[0]
		t, err := f.race(*rounds, bash(peer, c[1]),
			shell(direct, c[1], sandbox.WithWorkspace(f.repository())),
			shell(copied, c[1], sandbox.WithWorkspace(f.repository(), rootfs.CopyOnWrite()), sandbox.WithToolchains()))
		if err != nil {
			return err
		}
		t.ratio(direct, peer, 2)
		t.ratio(copied, peer, 2)
	}
	return nil
}
