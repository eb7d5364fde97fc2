package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
)

func init() {
	register(command{
		name: "doctor", summary: "Show which layers this host can enforce, and how to enable the others", setup: doctor,
		help: "The exit status is 0 when a default sandbox works here, and with --vm a microVM too. Otherwise it is 1.",
	})
}

// verdict is what `sandbox doctor --json` prints besides the report.
type verdict struct {
	OK bool `json:"ok"`
}

func doctor(set *pflag.FlagSet) action {
	asJSON := set.Bool("json", false, "print one JSON object")
	f := &policyFlags{set: set}
	f.value("vm", "also check `BUNDLE`, and boot it", text(&f.p.VM.Bundle))
	f.value("state-dir", "test overlay mounts beneath `DIR` (default /var/tmp)", text(&f.p.StateDir))
	f.value("cgroup-parent", "test limits beneath the cgroup `GROUP`", text(&f.p.Limits.CgroupParent))
	return func(ctx context.Context, _ []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		p, err := f.load()
		if err != nil {
			return err
		}
		needed := []sandbox.Layer{sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp}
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
		var missing []string
		for _, l := range needed {
			if !report.Layer(l).Enforced {
				missing = append(missing, string(l))
			}
		}
		ok := len(missing) == 0
		if *asJSON {
			err = printMerged(verdict{ok}, report)
		} else {
			printDiagnosis(report, missing)
		}
		if err == nil && !ok {
			return exitStatus(1)
		}
		return err
	}
}

func printDiagnosis(report sandbox.Report, missing []string) {
	// A detail can have several lines, such as the console output of a guest that
	// failed to boot.
	row := func(layer sandbox.Layer, state, detail string) {
		for line := range strings.SplitSeq(detail, "\n") {
			fmt.Println(strings.TrimRight(fmt.Sprintf("%-11s %-12s %s", layer, state, printable(line)), " "))
			layer, state = "", ""
		}
	}
	row("LAYER", "STATE", "DETAIL")
	for _, l := range report.Layers {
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
	if len(missing) == 0 {
		fmt.Println("\nSandboxes work here.")
	} else {
		fmt.Printf("\nNot enforced here: %s. See the remedies above.\n", strings.Join(missing, ", "))
	}
}
