package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/rootfs"
)

// WithWorkspace makes a host directory the writable working directory. Its .git
// stays read-only, and the .env files directly in it are hidden. By default a
// command starts in an empty, private home directory. Without the namespaces layer,
// only a copy-on-write workspace has those two protections.
//
// In this and the other options that grant or hide paths, a relative path starts at
// the caller's working directory, and "~/" at the caller's home. Where paths are
// nested, the deepest one decides, whatever the order of the options.
func WithWorkspace(dir string, opts ...rootfs.WorkspaceOption) Option {
	return namedOption(spec.WithWorkspace, func(c *config) (err error) {
		if c.Workspace != nil {
			return spec.Conflict(fmt.Sprintf("there is already a workspace; grant further directories with %s", spec.WithReadWrite))
		}
		w := &spec.Workspace{}
		if err := applyAll(w, opts); err != nil {
			return err
		}
		if w.InImage {
			w.Dir = path.Clean(dir)
			if !path.IsAbs(dir) || w.Dir == "/" {
				return fmt.Errorf("%q is not an absolute path below the image's root", dir)
			}
			if w.At != "" && w.At != w.Dir {
				return spec.Conflict(fmt.Sprintf("a workspace in the image cannot be moved with %s", spec.WorkspaceAt))
			}
		} else {
			w.Dir, err = pathname.OnHost(dir)
			if err != nil {
				return err
			}
		}
		c.Workspace = w
		return spec.CheckText("path", dir)
	})
}

func applyAll[S spec.Workspace | spec.MountSettings | spec.NamespaceSettings | spec.LandlockSettings, O ~func(*S) error](settings *S, opts []O) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		}
		if err := opt(settings); err != nil {
			return err
		}
	}
	return nil
}

// WithReadOnly lets the command read and execute host files or directories, at the
// same paths as on the host. Well-known credentials beneath them, such as ~/.ssh,
// stay hidden unless their own path is granted. By default only the system
// directories are visible.
func WithReadOnly(paths ...string) Option { return grantPaths(spec.WithReadOnly, spec.ReadOnly, paths) }

// WithReadWrite is like [WithReadOnly], and also lets the command write. A .git
// directly in a granted directory stays read-only. The writes go straight to the
// host, even for a path inside a copy-on-write workspace; see [WithUnmasked].
func WithReadWrite(paths ...string) Option {
	return grantPaths(spec.WithReadWrite, spec.ReadWrite, paths)
}

func grantPaths(name spec.Option, access spec.Access, paths []string) Option {
	return namedOption(name, func(c *config) error {
		for _, p := range paths {
			p, err := pathname.OnHost(p)
			if err != nil {
				return err
			}
			c.Grants = append(c.Grants, spec.Grant{Path: p, Access: access})
		}
		return nil
	})
}

// WithToolchains makes each program on the caller's PATH the same program inside, with
// its symlinks, shims, interpreter, libraries and installation, and the variables that
// locate them. Those are read-only, and the caches of package managers are
// copy-on-write. The caller's settings for git and package managers carry over.
// Credentials are left out of all of it. A program that cannot be followed causes a
// warning in [Report].
//
// It has no effect with an image or a microVM, which has its own toolchains. It is off
// by default.
func WithToolchains() Option {
	return func(c *config) error {
		c.Toolchains = true
		return nil
	}
}

// WithEnv adds environment variables for every command. "KEY=VALUE" sets a variable,
// and "KEY" passes on the caller's value if there is one. By default a command has
// only PATH, HOME, USER and LANG, or the variables of its image.
func WithEnv(vars ...string) Option {
	return namedOption(spec.WithEnv, func(c *config) error {
		for _, entry := range vars {
			if entry != "" && !strings.ContainsAny(entry, "=\x00") {
				value, ok := os.LookupEnv(entry)
				if !ok {
					continue
				}
				entry += "=" + value
			}
			if err := checkVariable(entry); err != nil {
				return err
			}
			c.Env = append(c.Env, entry)
		}
		return nil
	})
}

// checkVariable checks a KEY=VALUE entry. Its errors never quote the value, which
// may be a secret.
func checkVariable(entry string) error {
	key, value, ok := strings.Cut(entry, "=")
	switch {
	case key == "":
		return errors.New("a variable has no name")
	case !ok:
		return fmt.Errorf("variable %.80q is not KEY=VALUE", key)
	case strings.IndexByte(value, 0) >= 0:
		return fmt.Errorf("the value of %.80q holds a NUL", key)
	}
	return spec.CheckText("variable", key)
}

// WithUser sets the user that the command runs as inside the sandbox: "name", "uid",
// "name:group" or "uid:gid". It gives the command no rights on the host. The default
// is the image's user, or else the caller. If the caller is root, the default is uid
// 1000.
func WithUser(user string) Option {
	return namedOption(spec.WithUser, func(c *config) error {
		if user == "" {
			return errors.New("the user is empty")
		}
		c.User = user
		return spec.CheckText("user", user)
	})
}

// WithHostNetwork lets commands use the host's network, including its loopback
// services and private addresses. By default there is no network. To allow only some
// hosts, use [WithEgressPolicy].
func WithHostNetwork() Option {
	return func(c *config) error {
		c.HostNetwork = true
		return nil
	}
}

// WithHostScratch gives commands what most test suites expect of a machine, in a
// sandbox without namespaces. They share /tmp and /dev/shm with the host, can read
// /proc, and can make terminals of their own. They can also use routing netlink, and
// send datagrams to one another where the host allows pidfd_getfd.
//
// Commands can then read, change and remove what the caller's other programs keep in
// /tmp and /dev/shm, and can see the command line of every process. The caller's
// environment, memory, terminals and sockets stay out of reach.
//
// By default, a sandbox without namespaces has none of this. With namespaces or in a
// microVM the option changes nothing, since the sandbox has its own of each.
func WithHostScratch() Option {
	return func(c *config) error {
		c.HostScratch = true
		return nil
	}
}
