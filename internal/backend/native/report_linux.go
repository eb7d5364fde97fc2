package native

import (
	"context"
	"errors"
	"os"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/seccomp/sockets"
	"github.com/sandbox/sandbox/internal/spec"
)

// Report implements backend.Engine.
func (e *Engine) Report() []spec.LayerStatus {
	if e.Spec.Disabled {
		return nil
	}
	var rows []spec.LayerStatus
	for _, l := range spec.Layers() {
		row := spec.LayerStatus{Layer: l}
		if err := e.lacks[l]; err != nil {
			row = spec.Lacking(l, err)
		}
		switch l {
		case spec.Namespaces:
			e.setUp.describe(&row)
		case spec.Overlay:
			e.root.Describe(&row)
			e.describeRenames(&row)
		case spec.Cgroup:
			e.cgroup.Describe(&row, &e.Spec)
		case spec.Landlock:
			e.landlock.Describe(&row)
			if e.leavesLandlockOut() {
				landlock.DescribeLeftOut(&row, e.nests())
			}
		case spec.Seccomp:
			e.filter.Describe(&row, &e.Spec, e.inForce)
			e.coreDumps.Describe(&row, &e.Spec, e.inForce)
			sockets.Describe(&row, &e.Spec, e.inForce.Broker, e.noBroker)
		case spec.Egress:
			e.egress.Describe(&row, &e.Spec, e.inForce)
		case spec.EBPF:
			e.egress.DescribeEBPF(&row)
		case spec.MicroVM:
			continue
		}
		rows = append(rows, row)
	}
	return rows
}

// Probe reports what a policy would get, and also tries the layers that it does not
// use. If a layer has more than one row, the first counts.
func Probe(ctx context.Context, c backend.Config) ([]spec.LayerStatus, error) {
	c.Spec.Optional, c.Pool = spec.Layers(), 0
	e := newEngine(Config{Config: c})
	e.probing = true
	defer e.Close()
	if err := e.init(ctx); err != nil {
		return e.probeAfter(ctx, err)
	}
	rows := e.Report()
	for i := range rows {
		row := &rows[i]
		if row.Enforced || row.Cause != "" || !c.Spec.On(row.Layer) {
			continue
		}
		if err := e.try(ctx, row.Layer); err != nil {
			gaps := row.Gaps
			*row = spec.Lacking(row.Layer, err)
			row.Gaps = gaps
		} else if row.How == "" {
			row.How = "available"
		} else {
			row.How = "available; " + row.How
		}
	}
	return rows, nil
}

// probeAfter is Probe for a policy that failed to compile with err. If the host is to
// blame, the report says what it lacks, and then what it has for the default policy.
func (e *Engine) probeAfter(ctx context.Context, err error) (rows []spec.LayerStatus, _ error) {
	lack, isLack := errors.AsType[*spec.UnsupportedError](err)
	switch {
	case isLack && lack.Layer == "":
		// Without a helper, no layer can be had.
		for _, l := range spec.Layers() {
			rows = append(rows, spec.Lacking(l, err))
		}
		return rows, nil
	case isLack:
		e.lacks[lack.Layer] = err
	case len(e.lacks) == 0 || !errors.Is(err, spec.ErrConflict):
		return nil, err
	}
	for l, why := range e.lacks {
		if why != nil {
			rows = append(rows, spec.Lacking(l, why))
		}
	}
	rest, err := Probe(ctx, backend.Config{Spec: spec.Spec{Off: e.Spec.Off, Landlock: e.Spec.Landlock, StateDir: e.Spec.StateDir}})
	return append(rows, rest...), err
}

// try says whether the host could enforce a layer that the policy does not use.
func (e *Engine) try(ctx context.Context, l spec.Layer) error {
	switch l {
	case spec.Cgroup:
		return cgroup.Try(&e.Spec)
	case spec.EBPF:
		return egress.CheckEBPF()
	case spec.Egress:
		return egress.Try(e.inForce)
	case spec.Overlay:
		return e.tryOverlay(ctx)
	}
	return nil
}

// tryOverlay compiles a policy with an empty copy-on-write workspace.
func (e *Engine) tryOverlay(ctx context.Context) error {
	if !e.inForce.Namespaces {
		return &spec.UnsupportedError{Layer: spec.Overlay, Cause: errors.New("it needs namespaces"), Remedy: "see the remedy for namespaces"}
	}
	if e.inForce.NoUppers {
		return rootfs.NoUppers("an image or a checkpoint", &e.Spec)
	}
	dir, err := os.MkdirTemp(e.Spec.StateDir, "sandbox-probe-")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	trial, err := New(ctx, Config{Config: backend.Config{Spec: spec.Spec{
		Off: []spec.Layer{spec.Landlock, spec.Seccomp}, StateDir: e.Spec.StateDir,
		Workspace: &spec.Workspace{Dir: dir, CopyOnWrite: true},
	}}})
	if err != nil {
		return err
	}
	return trial.Close()
}
