package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func init() { suites["dockerfile"] = benchDockerfile }

const tenSteps = `FROM base
RUN mkdir -p /app/data
COPY main.sh /app/
RUN chmod +x /app/main.sh
RUN echo one > /app/data/one
RUN echo 'app:x:1000:1000::/app:/bin/sh' >> /etc/passwd
COPY settings /etc/app/
RUN ln -s /app/main.sh /usr/local/bin/app
RUN app > /app/data/two
RUN rm /app/data/one
RUN cat /etc/app/settings > /app/data/three
`

func benchDockerfile() error {
	var f fixtures
	defer f.close()
	tarball, store, dir, base, peer := f.debian(), f.disk(), f.disk(), f.disk(), f.disk()
	if f.err != nil {
		return f.err
	}
	build := func(dir string, opts ...dockerfile.Option) (rootfs.Image, error) {
		return dockerfile.Build(context.Background(), dir, append(opts, dockerfile.WithImages(oci.WithStore(store), oci.WithPull(oci.PullNever)))...)
	}
	building := func(name string, opts ...dockerfile.Option) contender {
		return contender{name, func() error { _, err := build(dir, opts...); return err }}
	}
	write := func(name, text string) error { return os.WriteFile(name, []byte(text), 0o644) }
	err := cmp.Or(write(base+"/Dockerfile", "FROM "+tarball), write(dir+"/Dockerfile", tenSteps),
		write(dir+"/main.sh", "#!/bin/sh\necho two\n"), write(dir+"/settings", "three\n"))
	if err != nil {
		return err
	}
	img, err := build(base, dockerfile.WithTag("base"))
	if err != nil {
		return err
	}
	const cached, fresh, cold = "cached rebuild", "fresh Run in Debian", "cold build"
	syscall.Sync() // or the fixtures' writeback would be timed
	t, err := f.race(min(*rounds, 100), building(cached), f.fresh(fresh, sandbox.WithOverlay(img)))
	if err != nil {
		return err
	}
	t.ratio(cached, fresh, 5)

	if _, err := exec.LookPath("buildah"); err != nil || os.Geteuid() != 0 {
		fmt.Println("the cold build is left out: its peer needs buildah and root")
		return nil
	}
	if err := cmp.Or(buildah(peer, "from", "--name", "base", "scratch"), buildah(peer, "add", "base", tarball, "/"), buildah(peer, "commit", "--rm", "base", "base")); err != nil {
		return err
	}
	// Without --layers buildah commits only once, which is its faster way.
	bud := contender{"buildah", func() error { return buildah(peer, "bud", "--pull-never", "--no-cache", "--isolation", "chroot", dir) }}
	syscall.Sync()
	if t, err = f.race(3, building(cold, dockerfile.WithNoCache()), bud); err != nil {
		return err
	}
	t.ratio(cold, "buildah", 0.5)
	return nil
}

// buildah runs that program with its store in dir, and with mounts of its own.
func buildah(dir string, args ...string) error {
	cmd := exec.Command("buildah", append([]string{"--root", dir + "/root", "--runroot", dir + "/run", "--storage-driver", "overlay"}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
