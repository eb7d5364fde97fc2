package sandbox

import (
	"errors"
	"fmt"
	"path"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/rootfs"
)

// WithDockerCompat lets an image's programs do what they can in a default Docker
// container. Its root gets Docker's default capabilities, which count only inside the
// sandbox's user namespace. The image's set-id programs and file capabilities take
// effect, so sudo works, and so do sshd, chroot and ping. Root can write /etc/hosts,
// /etc/hostname and /etc/resolv.conf, which are no part of a saved image.
//
// Commands get no more of the host's files or network, but they can reach more of the
// kernel, as [Report] says. The option needs an image or a microVM. It is off by default.
func WithDockerCompat() Option {
	return func(c *config) error {
		c.DockerCompat = true
		return nil
	}
}

// WithMount shows the host's file or directory source at the absolute path target, as
// `docker run -v` does. It is writable unless opts has [rootfs.ReadOnly], and is protected as by
// [WithReadWrite]: the credentials of a home directory stay hidden, and a .git in it stays
// read-only. With [rootfs.Tmpfs], source must be "", and target is a new directory in memory.
//
// The library creates nothing on the host. So source must exist, and so must a target
// that lies in the workspace, another grant or the host's system directories. The option
// needs namespaces. A microVM gets a copy of source, which therefore has to be read-only.
func WithMount(source, target string, opts ...rootfs.MountOption) Option {
	return namedOption(spec.WithMount, func(c *config) error {
		var m spec.MountSettings
		if err := applyAll(&m, opts); err != nil {
			return err
		}
		at := path.Clean(target)
		switch {
		case !path.IsAbs(target) || at == "/":
			return fmt.Errorf("the target %.80q is not an absolute path below /", target)
		case m.Size > 0 && source != "":
			return fmt.Errorf("a tmpfs has no source, but %.80q was given", source)
		case m.Size > 0 && m.ReadOnly:
			return errors.New("a read-only tmpfs would stay empty")
		case m.Size > 0:
			c.Tmpfs = append(c.Tmpfs, spec.Tmpfs{At: at, Size: m.Size})
			return spec.CheckText("path", target)
		}
		host, err := pathname.OnHost(source)
		if err != nil {
			return err
		}
		g := spec.Grant{Path: host, Access: spec.ReadWrite, At: at}
		if m.ReadOnly {
			g.Access = spec.ReadOnly
		}
		c.Grants = append(c.Grants, g)
		return spec.CheckText("path", target)
	})
}
