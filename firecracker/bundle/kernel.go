package bundle

import (
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

// maxKernel has room for a vmlinux with its debugging information.
const maxKernel = 2 << 30

// kernel is an image in the form that Firecracker boots.
type kernel struct {
	image   []byte
	arch    string // as GOARCH
	release string // as uname -r
}

func readKernel(path string) (*kernel, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, err
	}
	k := &kernel{}
	k.image, k.arch, err = unpackKernel(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// The release follows "Linux version " in the boot banner. A format string in
	// the kernel can start the same way, so look for a match with a digit after it.
	for rest, found := k.image, true; found && k.release == ""; {
		_, rest, found = bytes.Cut(rest, []byte("Linux version "))
		if len(rest) > 0 && rest[0] >= '1' && rest[0] <= '9' {
			release, _, _ := bytes.Cut(rest[:min(len(rest), 65)], []byte(" "))
			k.release = string(release)
		}
	}
	if k.release == "" {
		return nil, fmt.Errorf("%s is not a Linux kernel: it has no version banner", path)
	}
	return k, nil
}

func readBounded(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxKernel {
		return nil, fmt.Errorf("%s is not a regular file of at most 2 GiB", path)
	}
	return os.ReadFile(path)
}

func hasAt(data []byte, offset int, magic string) bool {
	return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
}

// unpackKernel extracts the uncompressed kernel, which is what Firecracker boots.
// For the header offsets, see Documentation/arch/x86/boot.rst and
// Documentation/arch/arm64/booting.rst in the kernel's source.
func unpackKernel(data []byte) (image []byte, arch string, err error) {
	number := func(offset int) int64 { return int64(binary.LittleEndian.Uint32(data[offset:])) }
	part := func(start, size int64) ([]byte, error) {
		if size <= 4 || start+size > int64(len(data)) {
			return nil, errors.New("the kernel is cut short")
		}
		return data[start : start+size], nil
	}
	switch {
	case hasAt(data, 0x202, "HdrS") && len(data) > 0x250: // x86's bzImage
		setup := (int64(data[0x1f1]) + 1) * 512
		data, err = part(setup+number(0x248), number(0x24c)) // payload_offset, payload_length
		if err == nil {
			// The last four bytes are the uncompressed size. Stop after that much, or
			// the decompressor would read them as a corrupt frame.
			data, err = expand(data, number(len(data)-4))
		}
	case hasAt(data, 4, "zimg") && len(data) > 16: // an EFI stub around arm64's Image
		data, err = part(number(8), number(12))
		if err == nil {
			data, err = expand(data, -1)
		}
	default:
		data, err = expand(data, -1)
	}
	if err != nil {
		return nil, "", err
	}
	if hasAt(data, 56, "ARM\x64") {
		return data, "arm64", nil
	}
	if f, err := elf.NewFile(bytes.NewReader(data)); err == nil && f.Machine == elf.EM_X86_64 {
		return data, "amd64", nil
	}
	return nil, "", errors.New("not a kernel: want a vmlinuz or vmlinux for x86-64 or an Image for arm64, plain or compressed by gzip, bzip2, xz, lz4 or zstd")
}

// expand decompresses data. size is the uncompressed size, or negative if that is
// unknown. Data in no known compression format is returned as it is.
func expand(data []byte, size int64) ([]byte, error) {
	var r io.Reader
	var err error
	switch in := bytes.NewReader(data); {
	case hasAt(data, 0, "\x1f\x8b"):
		r, err = gzip.NewReader(in)
	case hasAt(data, 0, "BZh"):
		r = bzip2.NewReader(in)
	case hasAt(data, 0, "\xfd7zXZ\x00"):
		r, err = xz.NewReader(in, 1<<27) // this xz package supports the x86 BCJ filter, which kernels use
	case hasAt(data, 0, "\x02\x21\x4c\x18"):
		r = lz4.NewReader(in)
	case hasAt(data, 0, "\x28\xb5\x2f\xfd"):
		var z *zstd.Decoder
		z, err = zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
		if err == nil {
			defer z.Close()
			r = z
		}
	default:
		return data, nil
	}
	limit := int64(maxKernel + 1)
	if size >= 0 {
		limit = min(limit, size)
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, limit))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("decompress: %w", err)
	case len(data) > maxKernel:
		return nil, errors.New("decompress: the content is over 2 GiB")
	case int64(len(data)) < size:
		return nil, fmt.Errorf("decompress: %w", io.ErrUnexpectedEOF)
	}
	return data, nil
}
