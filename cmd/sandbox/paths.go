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

// pathList lets a flag take paths and patterns with commas between them. A path
// that exists keeps its commas.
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
			// A command could have made the longer name for this purpose.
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

// firstPathIn returns how many items make up the first path: the most that name
// an existing one, or an existing directory that holds all their commas.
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

// hostPath is a path as the library reads it, for comparisons.
func hostPath(path string) string {
	if abs, err := pathname.OnHost(path); err == nil {
		return abs
	}
	return path
}
