package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// pathValue is the value of a flag that names a host path.
type pathValue string

func (v *pathValue) String() string { return string(*v) }
func (v *pathValue) Type() string   { return "string" }

func (v *pathValue) Set(path string) error {
	*v = pathValue(path)
	return pathname.ExpandHome((*string)(v))
}

// pathVar declares a flag whose value may start with "~".
func pathVar(flags *pflag.FlagSet, path *string, name, usage string) {
	flags.Var((*pathValue)(path), name, usage)
}

// pathList lets a flag take a comma-separated list of paths and patterns. A comma
// that is part of an existing path does not separate.
func (f *policyFlags) pathList(each func(string) error) func(string) error {
	return func(list string) error {
		for items := glob.Split(list); len(items) > 0; {
			count := firstPathIn(items)
			path := strings.Join(items[:count], ",")
			if count == 1 && !exists(path) {
				path = strings.TrimSpace(path)
			}
			if path == "" {
				return fmt.Errorf("%q has an empty item", list)
			}
			// An earlier command could have created a file named "a,b" so that --hide a,b
			// no longer hides a and b. Warn if the items also make sense separately.
			for _, item := range items[:count] {
				if count > 1 && (exists(item) || glob.IsPattern(item) && exists(path)) {
					f.warnings = append(f.warnings, fmt.Sprintf("%s is read as one path and not as a list, so %s stays visible", path, item))
				}
			}
			if err := each(path); err != nil {
				return err
			}
			items = items[count:]
		}
		return nil
	}
}

// firstPathIn returns how many of the items belong to the first path. That is the
// longest run that, joined by commas, names an existing file or lies in an existing
// directory whose name holds the last comma.
func firstPathIn(items []string) int {
	const maxCommas = 32
	for count := min(len(items), maxCommas+1); count > 1; count-- {
		path := strings.Join(items[:count], ",")
		inLastName, _, _ := strings.Cut(items[count-1], "/")
		if exists(strings.TrimSuffix(path, items[count-1]) + inLastName) {
			return count
		}
	}
	return 1
}

func exists(path string) bool {
	_, err := os.Lstat(hostPath(path))
	return err == nil
}

// hostPath returns path as the library will read it: absolute, and with "~"
// expanded. An invalid path is returned unchanged, for the library to reject.
func hostPath(path string) string {
	if abs, err := pathname.OnHost(path); err == nil {
		return abs
	}
	return path
}
