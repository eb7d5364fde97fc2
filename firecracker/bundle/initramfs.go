package bundle

import (
	"bytes"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/cavaliergopher/cpio"

	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
)

// readGuest reads the guest program, and checks that the kernel can run it. At boot,
// the only sign of a wrong program would be a kernel panic.
func readGuest(path, arch string) ([]byte, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s is not a Linux program: %w", path, err)
	case f.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]:
		return nil, fmt.Errorf("%s is for %v, and the kernel for %s", path, f.Machine, arch)
	case slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		return nil, fmt.Errorf("%s is linked dynamically; build it with CGO_ENABLED=0", path)
	}
	return data, nil
}

// initramfs returns a cpio archive of the guest program and the modules, named so
// that they sort in loading order. It is not compressed, because decompressing it
// would slow every boot.
func initramfs(guest []byte, modules []module) ([]byte, error) {
	var out bytes.Buffer
	w := cpio.NewWriter(&out)
	var err error
	add := func(name string, mode cpio.FileMode, content []byte) {
		if err == nil {
			err = w.WriteHeader(&cpio.Header{Name: name, Mode: mode, Size: int64(len(content))})
		}
		if err == nil {
			_, err = w.Write(content)
		}
	}
	add("init", cpio.TypeReg|0o755, guest)
	add(bundle.ModulesDir, cpio.TypeDir|0o755, nil)
	for i, m := range modules {
		add(fmt.Sprintf("%s/%03d-%s.ko", bundle.ModulesDir, i, m.name), cpio.TypeReg|0o644, m.image)
	}
	if err == nil {
		err = w.Close()
	}
	return out.Bytes(), err
}
