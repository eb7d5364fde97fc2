package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// resolvePaths makes every host path absolute, so that it keeps its meaning
// wherever the policy is used.
func (p *Policy) resolvePaths(dir string) error {
	paths := []*string{&p.StateDir, &p.Events, &p.Image.Store, &p.VM.Bundle, &p.VM.CacheDir}
	for _, list := range [][]string{
		p.Files.ReadOnly, p.Files.ReadWrite, p.Files.Unmasked, p.Landlock.ReadOnly, p.Landlock.ReadWrite, p.Network.UpstreamCA,
	} {
		paths = append(paths, pointersTo(list)...)
	}
	for i := range p.Files.Mounts {
		paths = append(paths, &p.Files.Mounts[i].Source)
	}
	for i, entry := range p.Files.Hidden {
		// A pattern without a slash, such as "*.key", matches at any depth and must stay
		// relative. It is a path only if a file has exactly that name.
		literal, _ := absolute(entry, dir)
		if _, err := os.Lstat(literal); err == nil || !glob.Floats(entry) {
			paths = append(paths, &p.Files.Hidden[i])
		}
	}
	for path, isHostPath := range map[*string]bool{
		&p.Workspace.Path:  !p.Workspace.InImage,
		&p.Seccomp.Profile: p.Seccomp.Profile != dockerProfile,
		&p.Image.Ref:       image.IsPath(p.Image.Ref) || strings.HasPrefix(p.Image.Ref, "~"),
		&p.VM.Firecracker:  strings.Contains(p.VM.Firecracker, "/"),
		&p.VM.Jailer:       strings.Contains(p.VM.Jailer, "/"),
	} {
		if isHostPath {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		abs, err := absolute(*path, dir)
		if err != nil {
			return err
		}
		*path = abs
	}
	return nil
}

func absolute(path, dir string) (string, error) {
	if err := pathname.ExpandHome(&path, &dir); err != nil {
		return "", err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Abs(path)
}

// withHomeExpanded returns a copy of p with "~" expanded in the paths whose
// consumers do not expand it. A policy that Go code or flags filled in needs this,
// because it has not been through resolvePaths.
func (p Policy) withHomeExpanded() (*Policy, error) {
	p.Network.UpstreamCA = slices.Clone(p.Network.UpstreamCA)
	paths := append(pointersTo(p.Network.UpstreamCA),
		&p.Seccomp.Profile, &p.Image.Ref, &p.Image.Store, &p.VM.Bundle, &p.VM.CacheDir, &p.VM.Firecracker, &p.VM.Jailer)
	return &p, pathname.ExpandHome(paths...)
}

func pointersTo(list []string) (pointers []*string) {
	for i := range list {
		pointers = append(pointers, &list[i])
	}
	return pointers
}
