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

// maxPool catches a mistaken argument, such as a size in bytes, before it starts
// that many processes.
const maxPool = 4096

// WithPool keeps n unused sandboxes ready, up to 4,096, so that [Sandbox.Run] and
// [Sandbox.Open] skip most of the set-up. Granted paths are mounted only when a
// sandbox is taken from the pool, so it never shows stale files. The default is 0.
func WithPool(n int) Option {
	return namedOption(spec.WithPool, func(c *config) error {
		if n < 0 || n > maxPool {
			return fmt.Errorf("size %d is not between 0 and %d", n, maxPool)
		}
		c.pool = n
		return nil
	})
}

// WithTimeout sets the timeout of each command whose own [Cmd.Timeout] is zero. The
// default is 0, which means no timeout.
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

// WithDiskLimit limits the bytes that a sandbox writes to its private directories,
// an image's root and a copy-on-write workspace. Writes that go straight to the host
// do not count. Empty files count too, and so do a session's files from before a
// checkpoint. A sandbox that is over the limit can still delete files. Where the host
// cannot enforce an exact limit, [Sandbox.Report] says how far a command can overshoot.
// By default only the in-memory directories, such as /tmp, are limited.
func WithDiskLimit(bytes int64) Option {
	return namedOption(spec.WithDiskLimit, func(c *config) error {
		if bytes < 1<<20 {
			return fmt.Errorf("limit %d is under 1 MiB", bytes)
		}
		c.DiskLimit = bytes
		return nil
	})
}

// WithStateDir sets the directory beneath which sandboxes keep what they write to
// disk. The default is /var/tmp.
func WithStateDir(dir string) Option {
	return namedOption(spec.WithStateDir, func(c *config) (err error) {
		c.StateDir, err = pathname.OnHost(dir)
		return err
	})
}

// WithLogger sets the logger for warnings, optional layers that were left out,
// egress decisions and failed clean-ups. By default nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return namedOption(spec.WithLogger, func(c *config) error {
		if logger == nil {
			return errors.New("the logger is nil")
		}
		c.logger = logger
		return nil
	})
}

// WithExplain adds to [Result.Denials] the host paths that a command tried to use
// and the policy withheld, each with the smallest grant that would allow it. It does
// not change what the command can do, but it slows every file operation. It is off
// by default.
func WithExplain() Option {
	return func(c *config) error {
		c.Explain = true
		return nil
	}
}

// Disabled runs commands unconfined, on any operating system. They still get the
// working directory and clean environment that a sandbox would give them. It
// conflicts with an image, secrets and rootfs.CopyOnWrite. Use rootfs.Copy in place
// of the last.
func Disabled() Option {
	return func(c *config) error {
		c.Disabled = true
		return nil
	}
}

// FromEnv lets the person who starts the program adjust its sandbox.
// SANDBOX_DISABLE=1 acts as [Disabled], and the seccomp profile is the first of:
//
//  1. the file that SANDBOX_SECCOMP_PROFILE names
//  2. the profile given to [WithSeccomp]
//  3. seccomp-default.json, next to the executable or in /etc/sandbox
//  4. the built-in profile
//
// Without FromEnv, these variables and files are ignored.
func FromEnv() Option {
	return func(c *config) error {
		c.fromEnv = true
		return nil
	}
}
