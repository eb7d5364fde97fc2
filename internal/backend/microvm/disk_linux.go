package microvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// formatDisk makes an empty file system in a sparse file. Every machine copies
// it, so it has no journal, backups or tables written in advance.
func formatDisk(ctx context.Context, path string, size int64) error {
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		if mkfs, err = exec.LookPath("/sbin/mkfs.ext4"); err != nil {
			return unsupported(errors.New("cannot find mkfs.ext4, which makes the guest's disk"), "install e2fsprogs")
		}
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(path, size); err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-b", "4096", "-i", "8192", "-I", "256", "-m", "0",
		"-O", "none,extent,filetype,dir_index,dir_nlink,ext_attr,extra_isize,flex_bg,huge_file,large_file,sparse_super,sparse_super2,uninit_bg",
		"-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", path).CombinedOutput()
	if err != nil {
		return errors.Join(ctx.Err(), fmt.Errorf("%s: %w: %s", mkfs, err, bytes.TrimSpace(out)))
	}
	return nil
}

// copySparse copies a file to a new one, and keeps its holes.
func copySparse(ctx context.Context, to, from string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	return cloneOr(to, src, func(dst *os.File, _ int64) error {
		for end := int64(0); ; {
			start, err := src.Seek(end, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) { // no data follows
				return nil
			}
			if err == nil {
				end, err = src.Seek(start, unix.SEEK_HOLE)
			}
			if err == nil {
				err = backend.Copy(ctx, io.NewOffsetWriter(dst, start), io.NewSectionReader(src, start, end-start))
			}
			if err != nil {
				return err
			}
		}
	})
}

// copyMemory is like copySparse, but also turns runs of zeros into holes.
func copyMemory(ctx context.Context, to string, src *os.File) error {
	return cloneOr(to, src, func(dst *os.File, size int64) error {
		if _, err := src.Seek(0, io.SeekStart); err != nil {
			return err
		}
		_, err := owner.CopySparse(ctx, dst, 0, src, size)
		return err
	})
}

// cloneOr makes the file at to a reflink of src. Where there are no reflinks, it gives
// the file src's size, for fill to write to. The file must be missing, empty, or an
// unfinished copy of src.
func cloneOr(to string, src *os.File, fill func(dst *os.File, size int64) error) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	// Without O_TRUNC, which makes ext4 write the file to disk as soon as it is closed.
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if errClone := unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())); errClone != nil {
		err = dst.Truncate(info.Size())
		if err == nil {
			err = fill(dst, info.Size())
		}
	}
	return errors.Join(err, dst.Close())
}
