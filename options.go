package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// namedOption makes an Option whose errors start with its name.
func namedOption(name spec.Option, apply func(*config) error) Option {
	return func(c *config) error {
		if err := apply(c); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// maxPool keeps a slip from starting a process for every byte of a size.
const maxPool = 4096

// WithPool keeps n unused sandboxes ready, up to 4,096, so that [Sandbox.Run]
// and [Sandbox.Open] skip most of the set-up. Grants are bound when one is
// taken, so it never shows stale files. The default is 0.
func WithPool(n int) Option {
	return namedOption(spec.WithPool, func(c *config) error {
		if n < 0 || n > maxPool {
			return fmt.Errorf("size %d is not between 0 and %d", n, maxPool)
		}
		c.pool = n
		return nil
	})
}

// WithTimeout sets the timeout of each command whose own [Cmd.Timeout] is zero.
// The default, 0, is none.
func WithTimeout(d time.Duration) Option {
	return namedOption(spec.WithTimeout, func(c *config) error {
		if d < 0 {
			return fmt.Errorf("duration %v is negative", d)
		}
		c.timeout = d
		return nil
	})
}

// WithOutputLimit sets how many bytes of each stream a [Result] keeps: half
// from its start and half from its end. The default is 1 MiB.
func WithOutputLimit(bytes int) Option {
	return namedOption(spec.WithOutputLimit, func(c *config) error {
		if bytes <= 0 {
			return fmt.Errorf("limit %d is not positive; to keep nothing, give the command io.Discard", bytes)
		}
		c.outputLimit = bytes
		return nil
	})
}

// WithDiskLimit bounds the bytes that a sandbox writes outside its writable
// grants: to private folders, an image's root and a copy-on-write workspace.
// Empty files count too, and a sandbox that is over the limit can still delete.
// Where the bound cannot be hard, [Sandbox.Report] says how far a command can
// overshoot it. By default only the folders in memory are bounded.
func WithDiskLimit(bytes int64) Option {
	return namedOption(spec.WithDiskLimit, func(c *config) error {
		if bytes < 1<<20 {
			return fmt.Errorf("limit %d is under 1 MiB", bytes)
		}
		c.DiskLimit = bytes
		return nil
	})
}

// WithStateDir sets the folder beneath which sandboxes keep what they write to
// disk. The default is /var/tmp.
func WithStateDir(dir string) Option {
	return namedOption(spec.WithStateDir, func(c *config) (err error) {
		c.StateDir, err = pathname.OnHost(dir)
		return err
	})
}

// WithLogger sets where layers that were left out, egress decisions and failed
// clean-ups are logged. By default nothing is.
func WithLogger(logger *slog.Logger) Option {
	return namedOption(spec.WithLogger, func(c *config) error {
		if logger == nil {
			return errors.New("the logger is nil")
		}
		c.logger = logger
		return nil
	})
}

// WithExplain adds to [Result.Denials] the host paths that a command wanted and
// the policy withheld, with the smallest grants that would give them. It only
// observes, and it slows every file operation. It is off by default.
func WithExplain() Option {
	return func(c *config) error {
		c.Explain = true
		return nil
	}
}

// Disabled runs commands unconfined, on any operating system, with the same
// working directory and clean environment. It conflicts with an image,
// copy-on-write and secrets.
func Disabled() Option {
	return func(c *config) error {
		c.Disabled = true
		return nil
	}
}

// FromEnv lets whoever starts the program adjust it. SANDBOX_DISABLE=1 acts as
// [Disabled]. The seccomp profile is the file that SANDBOX_SECCOMP_PROFILE
// names, else the one given to [WithSeccomp], else seccomp-default.json beside
// the executable or in /etc/sandbox, else the built-in one. Without FromEnv,
// none of these counts.
func FromEnv() Option {
	return func(c *config) error {
		c.fromEnv = true
		return nil
	}
}
