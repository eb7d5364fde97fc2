package bundle

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const vsockDriver = "vmw_vsock_virtio_transport"

// drivers lists what a guest needs, built in or as modules.
func drivers() []string {
	return []string{"virtio_mmio", "virtio_blk", "virtio_net", vsockDriver, "erofs", "ext4", "overlay"}
}

type module struct {
	name  string
	image []byte
}

// findModules returns the directory of k's modules, or "" for a kernel that needs
// none. given is the caller's choice, if any: that directory or its parent.
func findModules(k *kernel, kernelPath, given string) (string, error) {
	top := filepath.Dir(filepath.Dir(kernelPath))
	parents := []string{filepath.Join(top, "lib/modules"), filepath.Join(top, "usr/lib/modules"), top, "/lib/modules"}
	if given != "" {
		parents = []string{given}
	} else if bytes.Contains(k.image, []byte(vsockDriver)) && !bytes.Contains(k.image, []byte("vermagic")) {
		return "", nil
	}
	for _, parent := range parents {
		if dir, err := filepath.EvalSymlinks(filepath.Join(parent, k.release)); err == nil {
			return dir, nil
		}
	}
	switch {
	case given != "":
		return filepath.EvalSymlinks(given)
	case bytes.Contains(k.image, []byte(vsockDriver)):
		return "", nil
	}
	return "", fmt.Errorf("kernel %s needs modules, and there is no lib/modules/%[1]s beside it or under /; name their directory", k.release)
}

// moduleSet orders modules by their dependencies. It reads those from each module's
// .modinfo section, because a package that was unpacked but not installed has no
// modules.dep.
type moduleSet struct {
	dir, release string
	files        map[string]string
	done         map[string]bool // built in, or already in order
	order        []module
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(filepath.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// readModules returns the modules to load, each after those that it needs.
func readModules(dir, release string) ([]module, error) {
	s := &moduleSet{dir: dir, release: release, files: map[string]string{}, done: map[string]bool{}}
	builtin, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil {
		return nil, fmt.Errorf("%s is not a kernel's module directory: %w", dir, err)
	}
	for file := range strings.FieldsSeq(string(builtin)) {
		s.done[moduleName(file)] = true
	}
	err = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() && strings.Contains(d.Name(), ".ko") {
			s.files[moduleName(path)] = path
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range drivers() {
		if err := s.add(name); err != nil {
			return nil, err
		}
	}
	err = s.addIfPresent("vmgenid")
	return s.order, err
}

func (s *moduleSet) addIfPresent(name string) error {
	if s.files[name] == "" {
		return nil
	}
	return s.add(name)
}

func (s *moduleSet) add(name string) error {
	if s.done[name] {
		return nil
	}
	s.done[name] = true
	file := s.files[name]
	if file == "" {
		return fmt.Errorf("kernel %s lacks the driver %s: it is neither built in nor in %s", s.release, name, s.dir)
	}
	image, info, err := readModule(file)
	if err != nil {
		return fmt.Errorf("module %s: %w", file, err)
	}
	for field := range strings.SplitSeq(info, "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "vermagic":
			if release, _, _ := strings.Cut(value, " "); release != s.release {
				return fmt.Errorf("module %s is for kernel %s, not %s", file, release, s.release)
			}
		case "depends":
			for _, needed := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' }) {
				if err := s.add(moduleName(needed)); err != nil {
					return err
				}
			}
		case "softdep": // "pre: crc32c" names an algorithm, not its module
			for wanted := range strings.FieldsSeq(value) {
				if err := s.addIfPresent(moduleName(wanted) + "_generic"); err != nil {
					return err
				}
			}
		}
	}
	s.order = append(s.order, module{name, image})
	return nil
}

func readModule(file string) (image []byte, info string, err error) {
	image, err = readBounded(file)
	if err != nil {
		return nil, "", err
	}
	image, err = expand(image, -1)
	if err != nil {
		return nil, "", err
	}
	f, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, "", err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, "", fmt.Errorf("it has no .modinfo: %w", fs.ErrInvalid)
	}
	data, err := section.Data()
	return image, string(data), err
}
