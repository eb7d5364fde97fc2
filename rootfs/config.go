package rootfs

import (
	"context"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// Config is an image's configuration. A sandbox applies Env, User and WorkingDir, and outside a
// microVM it makes a directory for each of Volumes. The other fields are for the caller to act
// on, and for builds that start from the image.
type Config struct {
	// Entrypoint, followed by Cmd, is the image's default command.
	Entrypoint []string
	Cmd        []string
	Env        []string // each NAME=VALUE
	User       string   // USER[:GROUP], each a name or a number; empty for root
	WorkingDir string
	Ports      []string // such as "5432/tcp"; listing one opens nothing

	Labels      map[string]string
	Volumes     []string
	StopSignal  string
	Shell       []string // what a Dockerfile's RUN starts its script with
	OnBuild     []string // Dockerfile instructions
	Healthcheck *Healthcheck
}

// Healthcheck is a Dockerfile's HEALTHCHECK. A sandbox never runs it. A zero field
// stands for Docker's default.
type Healthcheck struct {
	// Test is {"NONE"}, {"CMD", program, arguments...} or {"CMD-SHELL", script}.
	Test          []string
	Interval      time.Duration
	Timeout       time.Duration
	StartPeriod   time.Duration
	StartInterval time.Duration
	Retries       int
}

// Config reads the image's configuration. That of a plain directory, or of a tarball of
// a root file system, is empty.
func (im Image) Config() (Config, error) {
	if im == (Image{}) {
		return Config{}, spec.Prefix(image.ErrZero)
	}
	c, err := image.Image(im).Config(context.Background())
	if err != nil {
		return Config{}, spec.Prefix(err)
	}
	return Config{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Ports: c.Ports,
		Labels: c.Labels, Volumes: c.Volumes, StopSignal: c.StopSignal, Shell: c.Shell, OnBuild: c.OnBuild,
		Healthcheck: (*Healthcheck)(c.Healthcheck),
	}, nil
}
