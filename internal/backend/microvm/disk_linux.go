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

// copySparse copies a file and keeps its holes.
func copySparse(to, from string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer dst.Close()
	size, err := src.Seek(0, io.SeekEnd)
	if err == nil {
		err = dst.Truncate(size)
	}
	for end := int64(0); err == nil; {
		var start int64
		start, err = src.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // no data follows
			return dst.Close()
		} else if err != nil {
			break
		}
		end, err = src.Seek(start, unix.SEEK_HOLE)
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(dst, start), io.NewSectionReader(src, start, end-start))
		}
	}
	return err
}
