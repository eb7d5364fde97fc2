package image

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// Config is an image's configuration. A microVM's guest needs only the first four fields.
type Config struct {
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	Platform   string   `json:"platform,omitempty"` // OS/ARCH

	Entrypoint  []string          `json:"entrypoint,omitempty" cbor:"-"`
	Cmd         []string          `json:"cmd,omitempty" cbor:"-"`
	Ports       []string          `json:"ports,omitempty" cbor:"-"`
	Volumes     []string          `json:"volumes,omitempty" cbor:"-"`
	Shell       []string          `json:"shell,omitempty" cbor:"-"`
	OnBuild     []string          `json:"on_build,omitempty" cbor:"-"`
	Labels      map[string]string `json:"labels,omitempty" cbor:"-"`
	StopSignal  string            `json:"stop_signal,omitempty" cbor:"-"`
	Healthcheck *Healthcheck      `json:"healthcheck,omitempty" cbor:"-"`
}

// Healthcheck has the fields of rootfs.Healthcheck.
type Healthcheck struct {
	Test          []string      `json:"test,omitempty"`
	Interval      time.Duration `json:"interval,omitempty"`
	Timeout       time.Duration `json:"timeout,omitempty"`
	StartPeriod   time.Duration `json:"start_period,omitempty"`
	StartInterval time.Duration `json:"start_interval,omitempty"`
	Retries       int           `json:"retries,omitempty"`
}

// IsVariable reports whether execve can pass v: it has a name and a value, and no NUL.
func IsVariable(v string) bool { return strings.IndexByte(v, '=') > 0 && !strings.Contains(v, "\x00") }

// Check rejects a configuration that a caller has written, if no sandbox could use it.
func (c *Config) Check() error {
	for _, v := range c.Env {
		if !IsVariable(v) {
			name, _, _ := strings.Cut(v, "=")
			return fmt.Errorf("the variable %.80q is not NAME=VALUE without a NUL", name)
		}
	}
	for _, port := range c.Ports {
		number, protocol, _ := strings.Cut(port, "/")
		if n, err := strconv.ParseUint(number, 10, 16); err != nil || n == 0 || protocol != "tcp" && protocol != "udp" && protocol != "sctp" {
			return fmt.Errorf(`the port %.80q is not a number and a protocol, as in "5432/tcp"`, port)
		}
	}
	for _, words := range [][]string{c.Entrypoint, c.Cmd, {c.User, c.WorkingDir}} {
		for _, word := range words {
			if strings.Contains(word, "\x00") {
				return fmt.Errorf("%.80q holds a NUL", word)
			}
		}
	}
	return nil
}

// Destination says where a session's files go as an image.
type Destination struct {
	// Dir is the directory of a saved image. It must be missing, or empty except for lost+found.
	Dir string
	// Store, if not nil, takes the image instead, as the step of a build with that Key.
	Store *Store
	Key   string
	// Tar, if not nil, takes the whole tree instead, as Lease.Tar writes it. Dir must then exist,
	// and holds temporary files.
	Tar io.Writer
	// Config, if not nil, replaces the configuration of the session's image.
	Config *Config
}

// configure returns the new image's configuration, given that of its base.
func (d Destination) configure(base Config) Config {
	if d.Config == nil {
		return base
	}
	c := *d.Config
	c.Platform = cmp.Or(c.Platform, base.Platform)
	return c
}
