package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/sys/host"
	"github.com/sandbox/sandbox/policy"
)

func init() {
	register(command{
		name: "doctor", summary: "Show which layers this host can enforce, and how to enable the others", setup: doctor,
		help: "It also runs a command in the current directory, as `sandbox run` would.\n" +
			"The exit status is 0 when a default sandbox works here, and with --vm a microVM too. Otherwise it is 1.",
	})
}

// defaultLayers are those that a default sandbox must have.
var defaultLayers = []sandbox.Layer{sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp}

// verdict is what `sandbox doctor --json` prints besides the report.
type verdict struct {
	OK       bool             `json:"ok"`
	Host     string           `json:"host"`
	Error    string           `json:"error,omitempty"` // why a default sandbox ran no command
	Fallback *fallbackVerdict `json:"fallback,omitempty"`
}

// fallbackVerdict says whether a command runs with the missing layers made optional.
type fallbackVerdict struct {
	OK    bool     `json:"ok"`
	Flags []string `json:"flags"`
	Error string   `json:"error,omitempty"`
}

func doctor(set *pflag.FlagSet) action {
	asJSON := set.Bool("json", false, "print one JSON object")
	f := &policyFlags{set: set}
	f.value("vm", "also check `BUNDLE`, and boot it", text(&f.p.VM.Bundle))
	f.value("state-dir", "test overlay mounts beneath `DIR` (default /var/tmp)", text(&f.p.StateDir))
	f.value("cgroup-parent", "test limits beneath the cgroup `GROUP`", text(&f.p.Limits.CgroupParent))
	profile := set.Bool("apparmor-profile", false, "only print the AppArmor profile that lets this binary use namespaces on Ubuntu")
	return func(ctx context.Context, _ []string) error {
		if *profile && set.NFlag() > 1 {
			return errors.New("--apparmor-profile takes no other flag")
		}
		if *profile {
			return printProfile()
		}
		ctx, stop := interruptible(ctx)
		defer stop()
		p, err := f.load()
		if err != nil {
			return err
		}
		return diagnose(ctx, p, *asJSON)
	}
}

func diagnose(ctx context.Context, p *policy.Policy, asJSON bool) error {
	needed := slices.Clone(defaultLayers)
	if p.VM.Bundle != "" {
		// Really boot: restoring a stored snapshot would succeed even if the kernel no
		// longer boots.
		p.VM.Start, needed = firecracker.Boot, append(needed, sandbox.MicroVM)
	}
	opts, err := p.Options(ctx)
	if err != nil {
		return err
	}
	report, err := sandbox.Probe(ctx, opts...)
	if err != nil {
		return err
	}
	x := examine(ctx, &report, p.StateDir)
	if err := ctx.Err(); err != nil {
		return err
	}
	missing := notEnforced(report, needed)
	v := verdict{OK: len(missing) == 0 && x.plain.err == nil, Host: host.Observe().String(), Error: errorText(x.plain.err)}
	if t := x.fallback; t != nil {
		v.Fallback = &fallbackVerdict{OK: t.err == nil, Flags: t.flags, Error: errorText(t.err)}
	}
	if asJSON {
		err = printMerged(v, report)
	} else {
		printLayers(report, x.oneObstacle)
		printVerdict(v, x, missing)
	}
	if err == nil && !v.OK {
		return exitStatus(1)
	}
	return err
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func notEnforced(report sandbox.Report, layers []sandbox.Layer) (names []string) {
	for _, l := range layers {
		if !report.Layer(l).Enforced {
			names = append(names, string(l))
		}
	}
	return names
}

// printLayers prints the table. An obstacle to every layer is given in the first row only.
func printLayers(report sandbox.Report, oneObstacle bool) {
	// A detail can have several lines, such as the console output of a guest that
	// failed to boot.
	row := func(layer sandbox.Layer, state, detail string) {
		for line := range strings.SplitSeq(detail, "\n") {
			fmt.Println(strings.TrimRight(fmt.Sprintf("%-11s %-12s %s", layer, state, printable(line)), " "))
			layer, state = "", ""
		}
	}
	row("LAYER", "STATE", "DETAIL")
	for i, l := range report.Layers {
		// A microVM is probed apart from the other layers, so its cause may differ.
		if oneObstacle && i > 0 && l.Cause != "" && l.Layer != sandbox.MicroVM {
			row(l.Layer, "unavailable", "as for "+string(report.Layers[0].Layer))
			continue
		}
		switch {
		case l.Enforced:
			row(l.Layer, "enforced", l.How)
		case l.Cause == "":
			row(l.Layer, printable(l.How), "") // Probe says "available", and any detail after it
		default:
			row(l.Layer, "unavailable", l.Cause)
		}
		for _, gap := range l.Gaps {
			row("", "", "gap: "+gap)
		}
		if l.Remedy != "" {
			row("", "", "remedy: "+l.Remedy)
		}
	}
}

func printVerdict(v verdict, x examination, missing []string) {
	fmt.Printf("\nHost: %s\n", printable(v.Host))
	if x.noWorkspace != nil {
		fmt.Printf("Tried without a workspace, because %s.\n", message(x.noWorkspace))
	}
	fmt.Println(x.describe(x.plain))
	if x.fallback != nil {
		fmt.Println(x.describe(x.fallback))
	}
	if v.OK {
		fmt.Println("Sandboxes work here.")
	} else if len(missing) > 0 {
		fmt.Printf("Not enforced here: %s.\n", strings.Join(missing, ", "))
	}
}
