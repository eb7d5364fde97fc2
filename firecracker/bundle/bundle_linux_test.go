package bundle

import (
	"bytes"
	"compress/gzip"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/erofs/go-erofs"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

const release = "6.12.0-test"

// object returns an x86-64 ELF file whose .modinfo holds fields.
func object(fields ...string) []byte {
	const names, headerSize, sectionSize = "\x00.modinfo\x00", 64, 64
	info := strings.Join(fields, "\x00")
	start := uint64(headerSize + 3*sectionSize)
	var b bytes.Buffer
	_ = binary.Write(&b, binary.LittleEndian, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(elf.EM_X86_64), Version: 1,
		Shoff: headerSize, Shentsize: sectionSize, Shnum: 3, Shstrndx: 1,
	})
	_ = binary.Write(&b, binary.LittleEndian, []elf.Section64{
		{}, {Type: uint32(elf.SHT_STRTAB), Off: start, Size: uint64(len(names))},
		{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: start + uint64(len(names)), Size: uint64(len(info))},
	})
	return append(b.Bytes(), names+info...)
}

var vmlinux = object("Linux version %s", "Linux version "+release+" (builder)", "vermagic")

func compress(format string, data []byte) []byte {
	var b bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w = gzip.NewWriter(&b)
	case "zstd":
		w, _ = zstd.NewWriter(&b)
	case "lz4":
		legacy := lz4.NewWriter(&b)
		_ = legacy.Apply(lz4.LegacyOption(true))
		w = legacy
	}
	_, _ = w.Write(data)
	w.Close()
	return b.Bytes()
}

func bzImage(format string) []byte {
	payload := compress(format, vmlinux)
	if format != "gzip" { // which ends in the size by itself
		payload = binary.LittleEndian.AppendUint32(payload, uint32(len(vmlinux)))
	}
	head := make([]byte, 2*512+16)
	head[0x1f1] = 1
	copy(head[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(head[0x248:], 16)
	binary.LittleEndian.PutUint32(head[0x24c:], uint32(len(payload)))
	return append(append(head, payload...), "the decompressor"...)
}

func TestUnpackKernel(t *testing.T) {
	arm := append(make([]byte, 56), "ARM\x64 and the rest"...)
	packed := compress("gzip", arm)
	zboot := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte("MZ\x00\x00zimg"), 16), uint32(len(packed)))
	for name, tc := range map[string]struct{ file, want []byte }{
		"vmlinux": {vmlinux, vmlinux}, "gzip": {bzImage("gzip"), vmlinux}, "zstd": {bzImage("zstd"), vmlinux}, "lz4": {bzImage("lz4"), vmlinux},
		"Image": {arm, arm}, "Image.gz": {packed, arm}, "zboot": {append(zboot, packed...), arm},
		"empty": {}, "text": {[]byte("hello"), nil}, "cut short": {bzImage("zstd")[:1050], nil},
	} {
		if got, _, err := unpackKernel(tc.file); !bytes.Equal(got, tc.want) || (err == nil) != (tc.want != nil) {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
}

type files map[string][]byte

func (f files) write(t *testing.T, dir string) {
	for name, content := range f {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
}

const modules = "lib/modules/" + release + "/"

// inputs is an unpacked kernel package, a guest program and an image.
func inputs(t *testing.T) (string, Config) {
	if runtime.GOARCH != "amd64" {
		testenv.Lacks(t, "amd64", "the test's kernel is for x86-64")
	}
	dir, magic := t.TempDir(), "vermagic="+release+" SMP"
	files{
		"boot/vmlinuz": bzImage("zstd"), "guest": object("guest"), "image/bin/tool": bytes.Repeat([]byte("tool"), 5000),
		modules + "modules.builtin":                  []byte("kernel/fs/ext4/ext4.ko\nkernel/virtio-mmio.ko\nvirtio_blk.ko\nvirtio_net.ko\noverlay.ko\n"),
		modules + "kernel/" + vsockDriver + ".ko.gz": compress("gzip", object("depends=common,vsock", magic)),
		modules + "kernel/common.ko.zst":             compress("zstd", object("depends=vsock", magic)),
		modules + "kernel/vsock.ko":                  object("depends=", magic),
		modules + "kernel/erofs.ko":                  object("softdep=pre: crc32c", magic),
		modules + "kernel/crc32c_generic.ko":         object(magic),
		modules + "kernel/unused.ko":                 object(magic),
	}.write(t, dir)
	if err := errors.Join(os.Link(dir+"/image/bin/tool", dir+"/image/bin/twin"), os.Symlink("bin", dir+"/image/sbin")); err != nil {
		t.Fatal(err)
	}
	return dir, Config{Image: rootfs.Dir(dir + "/image"), Kernel: dir + "/boot/vmlinuz", Guest: dir + "/guest"}
}

func TestBuild(t *testing.T) {
	dir, c := inputs(t)
	var steps []string
	c.Progress = func(step string, _ int64) { steps = append(steps, step) }
	// The second replaces the first.
	if err := errors.Join(Build(t.Context(), dir+"/vm", c), Build(t.Context(), dir+"/vm", c)); err != nil {
		t.Fatal(err)
	}
	b, err := bundle.Open(dir + "/vm")
	if err == nil {
		err = b.Verify(t.Context(), bundle.Files()...)
	}
	if err != nil || b.Release != release || !slices.Contains(steps, "write the root disk") {
		t.Fatalf("%+v after %q: %v", b, steps, err)
	}

	archive, _ := os.ReadFile(b.Path(bundle.Initramfs))
	var names []string
	r := cpio.NewReader(bytes.NewReader(archive))
	for h, err := r.Next(); err == nil; h, err = r.Next() {
		if content, _ := io.ReadAll(r); h.Mode.IsRegular() && !bytes.HasPrefix(content, []byte(elf.ELFMAG)) {
			t.Errorf("%s is still compressed", h.Name)
		}
		names = append(names, strings.TrimPrefix(h.Name, "modules/"))
	}
	if want := []string{"init", "modules", "000-vsock.ko", "001-common.ko", "002-" + vsockDriver + ".ko", "003-crc32c_generic.ko", "004-erofs.ko"}; !slices.Equal(names, want) {
		t.Errorf("the initramfs holds %q", names)
	}

	disk, _ := os.ReadFile(b.Path(bundle.Root))
	root, err := erofs.Open(bytes.NewReader(disk))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"bin/tool", "sbin/twin"} {
		content, err := fs.ReadFile(root, name)
		if info, _ := fs.Stat(root, name); err != nil || !bytes.Equal(content, bytes.Repeat([]byte("tool"), 5000)) || info.Mode()&0o100 == 0 {
			t.Errorf("%s: %d bytes, %v", name, len(content), err)
		}
	}
}

func TestBadInputLeavesNothing(t *testing.T) {
	for want, spoil := range map[string]files{
		"not a kernel":         {"boot/vmlinuz": []byte("text")},
		"no version banner":    {"boot/vmlinuz": object()},
		"needs modules":        {"boot/vmlinuz": object("Linux version 1.0-none ")},
		"lacks the driver":     {modules + "modules.builtin": nil},
		"is for kernel 5.0":    {modules + "kernel/vsock.ko": object("vermagic=5.0 SMP")},
		"not a Linux program":  {"guest": []byte("#!/bin/sh")},
		"not part of a bundle": {"vm/notes": nil},
	} {
		dir, c := inputs(t)
		spoil.write(t, dir)
		before, _ := filepath.Glob(dir + "/*/*")
		err := Build(t.Context(), dir+"/vm", c)
		if after, _ := filepath.Glob(dir + "/*/*"); err == nil || !strings.Contains(err.Error(), want) || !slices.Equal(before, after) {
			t.Errorf("got %v, want %q; files: %q", err, want, after)
		}
	}
}

func TestCancelledBuildKeepsTheOldBundle(t *testing.T) {
	dir, c := inputs(t)
	if err := Build(t.Context(), dir+"/vm", c); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.Progress = func(_ string, n int64) {
		if n > 0 {
			cancel()
		}
	}
	if err := Build(ctx, dir+"/vm", c); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	if _, err := bundle.Open(dir + "/vm"); err != nil {
		t.Error(err)
	}
}

func TestCorruptBundles(t *testing.T) {
	for want, spoil := range map[string]files{
		"bundle.json is corrupt": {bundle.ManifestFile: []byte("{")},
		"has format 2":           {bundle.ManifestFile: []byte(`{"format": 2, "files": 7}`)},
		"speaks protocol 99":     {bundle.ManifestFile: []byte(`{"format": 1, "protocol": 99}`)},
		"root.erofs is corrupt":  {bundle.Root: []byte("short")},
		"digest":                 {bundle.Kernel: make([]byte, len(vmlinux))},
	} {
		dir, c := inputs(t)
		if err := Build(t.Context(), dir+"/vm", c); err != nil {
			t.Fatal(err)
		}
		spoil.write(t, dir+"/vm")
		b, err := bundle.Open(dir + "/vm")
		if err == nil {
			err = b.Verify(t.Context(), bundle.Files()...)
		}
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "sandbox vm build") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
