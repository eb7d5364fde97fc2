package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// WithHidden shows an empty, read-only file or directory in place of each path.
//
// A path that does not exist under that very name may be a pattern, with "*",
// "?", "[a-z]", "{a,b}" and, for any number of directories, "**". A pattern
// without a slash, such as "*.key", matches at any depth of the workspace and of
// every other granted directory. One with a slash starts where any path does.
//
// Paths are looked up and matched whenever a sandbox opens. What does not exist
// then is not protected, and a mask lasts only until the host replaces that file.
// A path that matches nothing is one of [Report.Warnings].
func WithHidden(paths ...string) Option {
	literal := grantPaths(spec.WithHidden, spec.Hidden, paths)
	return func(c *config) error {
		c.hidden = append(c.hidden, paths...)
		return literal(c)
	}
}

// WithUnmasked lifts the default mask from each path: from a .env file, a
// well-known credential, or a settings file that is shown without its tokens.
// It grants nothing, so the path gets the rights of the grant around it. In a
// copy-on-write workspace an edit is then a change like any other, where
// [WithReadWrite] would write to the host for real. It conflicts with a microVM.
func WithUnmasked(paths ...string) Option {
	return namedOption(spec.WithUnmasked, func(c *config) error {
		for _, p := range paths {
			p, err := pathname.OnHost(p)
			if err != nil {
				return err
			}
			c.local.Unmasked = append(c.local.Unmasked, p)
		}
		return nil
	})
}

// readPatterns has to follow the options, because it depends on what is writable.
func (c *config) readPatterns() error {
	for _, text := range c.hidden {
		if c.Disabled || !glob.IsPattern(text) {
			continue
		}
		p, err := glob.Parse(text, c.inWritableGrant)
		if err != nil {
			return fmt.Errorf("%s: %w", spec.WithHidden, err)
		}
		c.local.Patterns = append(c.local.Patterns, p)
	}
	return nil
}

// inWritableGrant reports whether a command could have made an existing path.
func (c *config) inWritableGrant(name string) bool {
	parent, _ := filepath.EvalSymlinks(filepath.Dir(name))
	holds := func(dir string) bool {
		dir, err := filepath.EvalSymlinks(dir)
		return err == nil && pathname.Within(parent, dir)
	}
	return c.Workspace != nil && holds(c.Workspace.Dir) ||
		slices.ContainsFunc(c.Grants, func(g spec.Grant) bool { return g.Access == spec.ReadWrite && holds(g.Path) })
}
