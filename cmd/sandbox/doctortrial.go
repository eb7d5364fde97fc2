package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
)

// trial is the outcome of `sandbox run FLAGS -c true`.
type trial struct {
	flags []string // beyond those that every trial has
	err   error
	// noShell says that the sandbox did all but find a shell, as in a distroless image.
	noShell  bool
	warnings []string
}

// tryCommand runs a command through the same code as `sandbox run`.
func tryCommand(ctx context.Context, common []string, flags ...string) *trial {
	t := &trial{flags: flags}
	t.err = t.run(ctx, slices.Concat([]string{"--quiet"}, common, flags))
	return t
}

func (t *trial) run(ctx context.Context, args []string) error {
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	f := newSandboxFlags(set)
	if err := set.Parse(args); err != nil {
		return err
	}
	p, err := f.load(ctx)
	if err != nil {
		return err
	}
	sb, err := f.newSandbox(ctx, p)
	if err != nil {
		return err
	}
	defer closeSandbox(sb)
	t.warnings = sb.Report().Warnings
	cmd := sandbox.Shell("true")
	cmd.Timeout = time.Minute
	res, err := sb.Run(ctx, cmd)
	switch t.noShell = errors.Is(err, exec.ErrNotFound); {
	case t.noShell:
		return nil
	case err != nil:
		return err
	}
	return res.Err()
}

// examination is what doctor has found by running commands.
type examination struct {
	// noWorkspace says why `run` refuses the current directory. The trials then have no workspace.
	noWorkspace error
	plain       *trial
	causeListed bool // the report has the cause of plain's failure
	// oneObstacle says that something other than a layer, such as gVisor, stops them all.
	oneObstacle bool
	// fallback makes the missing layers optional. It is nil if none is missing.
	fallback *trial
}

// examine tries a default sandbox, and then one without the layers that the host lacks.
// It corrects the report by what happens.
func examine(ctx context.Context, report *sandbox.Report, stateDir string) examination {
	x := examination{noWorkspace: checkCurrentDir()}
	var common []string
	if x.noWorkspace != nil {
		common = append(common, "--no-workspace")
	}
	if stateDir != "" {
		common = append(common, "--state-dir="+stateDir)
	}
	x.plain = tryCommand(ctx, common)
	if x.plain.err == nil {
		return x
	}
	// A layer may work on this host and fail on this directory.
	if lack, ok := errors.AsType[*sandbox.UnsupportedError](x.plain.err); ok {
		x.oneObstacle = lack.Layer == "" && len(notEnforced(*report, defaultLayers)) == len(defaultLayers)
		x.causeListed = x.oneObstacle || lack.Layer != ""
		for i, l := range report.Layers {
			if l.Layer == lack.Layer && l.Cause == "" {
				report.Layers[i] = sandbox.LayerReport{Layer: l.Layer, Cause: lack.Cause.Error(), Remedy: lack.Remedy}
			}
		}
	}
	// With every layer missing, a command would only run unconfined.
	if missing := notEnforced(*report, defaultLayers); len(missing) > 0 && len(missing) < len(defaultLayers) {
		x.fallback = tryCommand(ctx, common, "--optional", strings.Join(missing, ","))
	}
	if x.fallback != nil && x.fallback.err == nil {
		return x
	}
	for i := range report.Layers {
		if l := &report.Layers[i]; l.Enforced && l.Layer != sandbox.MicroVM {
			l.Enforced, l.How = false, "available; no command ran under it"
		}
	}
	return x
}

// describe says in a sentence how a trial ended.
func (x examination) describe(t *trial) string {
	words := []string{"sandbox", "run"}
	where, _ := os.Getwd()
	if where = " in " + shellWord(where); x.noWorkspace != nil {
		words, where = append(words, "--no-workspace"), ""
	}
	line := "`" + shellWords(append(words, t.flags...)) + "`"
	switch {
	case t == x.plain && x.causeListed:
		return line + " fails" + where + ", for the cause above."
	case t.err != nil:
		return line + " fails" + where + ": " + message(t.err)
	case t.noShell:
		return line + " works" + where + ", but finds neither bash nor sh for -c."
	}
	line += " works" + where + "."
	for _, text := range t.warnings {
		line += "\n  warning: " + printable(text)
	}
	return line
}
