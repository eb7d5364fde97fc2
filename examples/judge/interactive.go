package main

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandbox/sandbox"
)

const interactorName = "interactor"

// interactive is a judge with a second sandbox, in which the interactor sees the cases.
type interactive struct {
	judge
	jury *sandbox.Sandbox
}

// try tries the case whose file is stem.in.
func (j interactive) try(ctx context.Context, stem string) (verdict string, usage sandbox.Usage, err error) {
	contestant, err := j.box.Open(ctx)
	if err != nil {
		return "", usage, err
	}
	defer contestant.Close()
	jury, err := j.jury.Open(ctx)
	if err != nil {
		return "", usage, err
	}
	defer jury.Close()

	submission, interactor, err := startJoined(ctx,
		contestant, sandbox.Command(j.program),
		jury, sandbox.Command(filepath.Join(filepath.Dir(stem), interactorName), stem+".in"))
	if err != nil {
		return "", usage, err
	}
	res, err := submission.Wait()
	if err != nil {
		return "", usage, err
	}
	_ = contestant.Close() // what it left in the background could keep the interactor waiting
	decision, err := interactor.Wait()
	if err != nil {
		return "", usage, err
	}
	// An interactor leaves at a wrong answer, which is no fault of the submission's own.
	if res.ExitCode == 128+int(syscall.SIGPIPE) && decision.ExitCode != 0 {
		return "wrong answer", res.Usage, nil
	}
	return decide(res, decision.ExitCode == 0), res.Usage, nil
}

// startJoined starts two commands, each of which reads what the other writes.
func startJoined(ctx context.Context, sa *sandbox.Session, a sandbox.Cmd, sb *sandbox.Session, b sandbox.Cmd) (pa, pb *sandbox.Process, err error) {
	// Our own ends are closed on return. Only then can one command see the other close its output.
	for _, way := range [][2]*sandbox.Cmd{{&a, &b}, {&b, &a}} {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, nil, err
		}
		defer r.Close()
		defer w.Close()
		way[0].Stdout, way[1].Stdin = w, r
	}
	if pb, err = sb.Start(ctx, b); err != nil {
		return nil, nil, err
	}
	pa, err = sa.Start(ctx, a)
	return pa, pb, err
}
