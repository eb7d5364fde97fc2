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

// WithWorkspace makes a host folder the writable working directory. Its .git
// stays read-only, and the .env files at its top are hidden. By default a
// command starts in an empty private home.
//
// Here and in the other grants, a relative path starts at the caller's working
// directory and "~/" at its home. The most specific grant wins, whatever the
// order.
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
			if w.Dir = path.Clean(dir); !path.IsAbs(dir) || w.Dir == "/" {
				return fmt.Errorf("%q is not an absolute path below the image's root", dir)
			}
			if w.At != "" && w.At != w.Dir {
				return spec.Conflict(fmt.Sprintf("a workspace in the image cannot be moved with %s", spec.WorkspaceAt))
			}
		} else if w.Dir, err = pathname.OnHost(dir); err != nil {
			return err
		}
		c.Workspace = w
		return spec.CheckText("path", dir)
	})
}

func applyAll[S spec.Workspace | spec.NamespaceSettings | spec.LandlockSettings, O ~func(*S) error](settings *S, opts []O) error {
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

// WithReadOnly lets the command read and execute host files or folders, at
// their host paths. Well-known credentials beneath them, such as ~/.ssh, stay
// hidden unless granted by their own path. By default only the system's
// folders are visible.
func WithReadOnly(paths ...string) Option { return grantPaths(spec.WithReadOnly, spec.ReadOnly, paths) }

// WithReadWrite is [WithReadOnly] with the right to write. A .git at the top of
// such a folder stays read-only. The writes are real, also inside a
// copy-on-write workspace; see [WithUnmasked].
func WithReadWrite(paths ...string) Option {
	return grantPaths(spec.WithReadWrite, spec.ReadWrite, paths)
}

func grant(name string, access spec.Access, paths []string) Option {
	return grantPaths(spec.Option{Go: name, CLI: name}, access, paths)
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

// WithToolchains adds the caller's language toolchains (Go, rustup, pyenv, uv,
// nvm, and others found on PATH) read-only, their caches copy-on-write, the
// variables that locate them, and git's name and email. Their credential files
// stay out. An image or a microVM brings its own, so there it adds nothing. It
// is off by default.
func WithToolchains() Option {
	return func(c *config) error {
		c.Toolchains = true
		return nil
	}
}

// WithEnv adds variables for every command. "KEY=VALUE" sets one, and "KEY"
// passes the caller's own if it has it. By default a command has only PATH,
// HOME, USER and LANG, or an image's variables.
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

// checkVariable never quotes a value, which may be a secret.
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

// WithUser sets who the command is inside: "name", "uid", "name:group" or
// "uid:gid". It grants nothing on the host. The default is the image's user,
// or else the caller, with uid 1000 standing in for root.
func WithUser(user string) Option {
	return namedOption(spec.WithUser, func(c *config) error {
		if user == "" {
			return errors.New("the user is empty")
		}
		c.User = user
		return spec.CheckText("user", user)
	})
}

// WithHostNetwork shares the host's network, its loopback services and private
// addresses included. By default there is no network; [WithEgressPolicy] opens
// chosen hosts.
func WithHostNetwork() Option {
	return func(c *config) error {
		c.HostNetwork = true
		return nil
	}
}
