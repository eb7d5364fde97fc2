package main

import (
	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/internal/spec"
)

// pathValue is the value of a flag that names a host path.
type pathValue string

func (v *pathValue) String() string { return string(*v) }
func (v *pathValue) Type() string   { return "string" }

func (v *pathValue) Set(path string) error {
	*v = pathValue(path)
	return spec.ExpandHome((*string)(v))
}

// pathVar declares a flag whose value may start with "~".
func pathVar(flags *pflag.FlagSet, path *string, name, usage string) {
	flags.Var((*pathValue)(path), name, usage)
}

// hostPath is a path as the library reads it, for comparisons.
func hostPath(path string) string {
	if abs, err := spec.HostPath(path); err == nil {
		return abs
	}
	return path
}
