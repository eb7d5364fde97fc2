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

// kernelBuild is one of Debian 12's kernels.
type kernelBuild struct {
	metapackage string // depends on the newest build
	arch        string
	processor   string // for QEMU
}

// On amd64, the processor lacks features that are slow to emulate and that no test
// depends on.
var kernelBuilds = map[string]kernelBuild{
	"6.12":           {"linux-image-6.12-cloud-amd64", "amd64", "max,-erms,-fsrm,-la57,-smap"},
	"6.1":            {"linux-image-cloud-amd64", "amd64", "max,-erms,-fsrm,-la57,-smap"},
	"6.1-arm64":      {"linux-image-cloud-arm64", "arm64", "cortex-a72"},
	"6.12-arm64-16k": {"linux-image-6.12-arm64-16k", "arm64", "neoverse-n1"},
}

// kernel is a cache directory with three files: vmlinuz, initrd, and disk, which is
// an image of the kernel package's content.
type kernel string

func (k kernel) file(name string) string { return filepath.Join(string(k), name) }

func fetchKernel(ctx context.Context, name string) (kernel, error) {
	if kernelBuilds[name].arch != "amd64" {
		return fetchForeignKernel(ctx, name)
	}
	pkg, err := kernelPackage(ctx, apt{}, name)
	if err != nil {
		return "", err
	}
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return "", err
	}
	dir, err := cached(pkg, func(dir string) error { return unpackKernel(ctx, apt{dir: dir + "/work"}, dir, pkg, busybox) })
	return kernel(dir), err
}

// fetchForeignKernel fetches a kernel that the machine's own package lists do not have.
func fetchForeignKernel(ctx context.Context, name string) (kernel, error) {
	dir, err := cached(kernelBuilds[name].metapackage, func(dir string) error {
		a, err := privateApt(ctx, dir+"/work", "", kernelBuilds[name].arch)
		if err != nil {
			return err
		}
		pkg, err := kernelPackage(ctx, a, name)
		if err != nil {
			return err
		}
		if err := a.unpack(ctx, a.dir+"/busybox", "busybox-static"); err != nil {
			return err
		}
		return unpackKernel(ctx, a, dir, pkg, a.dir+"/busybox/bin/busybox")
	})
	return kernel(dir), err
}

// kernelPackage returns the package with the newest build of a kernel.
func kernelPackage(ctx context.Context, a apt, name string) (string, error) {
	metapackage := kernelBuilds[name].metapackage
	depends, err := a.run(ctx, "apt-cache", "depends", metapackage)
	if err != nil {
		return "", fmt.Errorf("%w\nrun apt-get update, with Debian 12's main and security sources", err)
	}
	series, _, _ := strings.Cut(name, "-")
	words := strings.Fields(depends)
	i := slices.IndexFunc(words, func(w string) bool { return strings.HasPrefix(w, "linux-image-"+series+".") })
	if i < 0 {
		return "", fmt.Errorf("%s is not Linux %s here: the lab needs Debian 12's package sources", metapackage, series)
	}
	return words[i], nil
}

// unpackKernel fills dir, and deletes the directory of a.
func unpackKernel(ctx context.Context, a apt, dir, pkg, busybox string) error {
	release := strings.TrimPrefix(pkg, "linux-image-")
	work := a.dir
	tree := filepath.Join(work, "tree")
	if err := os.MkdirAll(tree, 0o755); err != nil {
		return err
	}
	if err := a.unpack(ctx, tree, pkg); err != nil {
		return err
	}
	for _, step := range [][]string{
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
	if err := makeInitrd(ctx, filepath.Join(dir, "initrd"), filepath.Join(work, "initrd"), tree, release, busybox); err != nil {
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

func makeInitrd(ctx context.Context, file, stage, tree, release, busybox string) error {
	plan, err := tool(ctx, "", "modprobe", "-d", tree, "-S", release, "-C", os.DevNull, "--show-depends", "-a", "virtio_pci", "virtio_blk", "virtio_console", "ext4")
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
