//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// metapackages gives, for each kernel series, the Debian 12 package that depends on
// its newest build.
var metapackages = map[string]string{
	"6.12": "linux-image-6.12-cloud-amd64",
	"6.1":  "linux-image-cloud-amd64",
}

// kernel is a cache directory with three files: vmlinuz, initrd, and disk, which is
// an image of the kernel package's content.
type kernel string

func (k kernel) file(name string) string { return filepath.Join(string(k), name) }

func fetchKernel(ctx context.Context, series string) (kernel, error) {
	depends, err := tool(ctx, "", "apt-cache", "depends", metapackages[series])
	if err != nil {
		return "", fmt.Errorf("%w\nrun apt-get update, with Debian 12's main and security sources", err)
	}
	words := strings.Fields(depends)
	i := slices.IndexFunc(words, func(w string) bool { return strings.HasPrefix(w, "linux-image-"+series+".") })
	if i < 0 {
		return "", fmt.Errorf("%s is not Linux %s here: the lab needs Debian 12's package sources", metapackages[series], series)
	}
	pkg := words[i]
	dir, err := cached(pkg, func(dir string) error { return unpackKernel(ctx, dir, pkg) })
	return kernel(dir), err
}

func unpackKernel(ctx context.Context, dir, pkg string) error {
	release := strings.TrimPrefix(pkg, "linux-image-")
	work := filepath.Join(dir, "work")
	tree := filepath.Join(work, "tree")
	if err := os.MkdirAll(tree, 0o755); err != nil {
		return err
	}
	if _, err := tool(ctx, work, "apt-get", "download", pkg); err != nil {
		return fmt.Errorf("%w\nif the package lists are old, run apt-get update", err)
	}
	debs, _ := filepath.Glob(filepath.Join(work, "*.deb"))
	if len(debs) != 1 {
		return fmt.Errorf("apt-get download %s gave %d files", pkg, len(debs))
	}
	for _, step := range [][]string{
		{"dpkg-deb", "-x", debs[0], tree},
		{"depmod", "-b", tree, release},
		{"cp", filepath.Join(tree, "boot", "vmlinuz-"+release), filepath.Join(dir, "vmlinuz")},
	} {
		if _, err := tool(ctx, "", step[0], step[1:]...); err != nil {
			return err
		}
	}
	if err := makeDisk(ctx, filepath.Join(dir, "disk"), tree, 1); err != nil {
		return err
	}
	if err := makeInitrd(ctx, filepath.Join(dir, "initrd"), filepath.Join(work, "initrd"), tree, release); err != nil {
		return err
	}
	return os.RemoveAll(work)
}

// initScript mounts the disks and switches to the real root. The tests cannot run in
// the initramfs, because pivot_root(2) does not work there.
const initScript = `#!/busybox sh
set -e
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
for module in /module*; do /busybox insmod $module; done
/busybox mount -t ext4 -o noinit_itable /dev/vda /root
/busybox mount -t ext4 -o noinit_itable /dev/vdb /root/lab
/busybox mount -t ext4 -o ro /dev/vdc /root/lab/kernel
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /bin/sh /lab/init
`

func makeInitrd(ctx context.Context, file, stage, tree, release string) error {
	plan, err := tool(ctx, "", "modprobe", "-d", tree, "-S", release, "-C", os.DevNull, "--show-depends", "-a", "virtio_pci", "virtio_blk", "virtio_console")
	if err != nil {
		return err
	}
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	if err := writeFile(filepath.Join(stage, "init"), initScript, 0o755); err != nil {
		return err
	}
	names, sources := []string{"busybox"}, []string{busybox}
	for line := range strings.Lines(plan) {
		if module, ok := strings.CutPrefix(strings.TrimSpace(line), "insmod "); ok && !slices.Contains(sources, module) {
			names = append(names, fmt.Sprintf("module%02d-%s", len(names), filepath.Base(module)))
			sources = append(sources, module)
		}
	}
	for i, name := range names {
		if _, err := tool(ctx, stage, "cp", sources[i], name); err != nil {
			return err
		}
	}
	cpio := exec.CommandContext(ctx, "cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0", "-O", file)
	cpio.Dir = stage
	cpio.Stdin = strings.NewReader("init\n" + strings.Join(names, "\n") + "\n")
	_, err = output(cpio)
	return err
}
