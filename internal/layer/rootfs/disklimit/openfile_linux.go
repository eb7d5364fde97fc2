package disklimit

import (
	"os"

	"github.com/sandbox/sandbox/internal/sys/proc"

	"golang.org/x/sys/unix"
)

// openFile is a regular file that the limit covers, and that a process has open.
type openFile struct {
	link string // in /proc
	stat unix.Stat_t
}

type fileID struct{ device, inode uint64 }

func (f *openFile) id() fileID { return fileID{uint64(f.stat.Dev), f.stat.Ino} } //nolint:unconvert // its type depends on the architecture

func (f *openFile) bytes() int64 { return f.stat.Blocks * 512 }

// openFile describes a descriptor. It returns nil for one that the limit does not cover.
func (s *Sandbox) openFile(p proc.Process, fd string) (*openFile, error) {
	f := &openFile{link: p.Path("fd/" + fd)}
	// The path is checked first, because a stat of a file on a network file system could
	// block.
	name, err := os.Readlink(f.link)
	if err != nil || !s.Covers(name) {
		return nil, err
	}
	if err := unix.Stat(f.link, &f.stat); err != nil || f.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, err
	}
	if s.Meter.Upper {
		// The path of a memfd or of a file in /proc looks as if it lay in an image's
		// root, so the file system's type is checked too.
		var fs unix.Statfs_t
		if err := unix.Statfs(f.link, &fs); err != nil || fs.Type != unix.OVERLAYFS_SUPER_MAGIC {
			return nil, err
		}
	}
	return f, nil
}

// writable reports whether the descriptor is open for writing, which the kernel shows in
// the mode of its symlink in /proc/PID/fd.
func (f *openFile) writable() bool {
	var link unix.Stat_t
	return unix.Lstat(f.link, &link) == nil && link.Mode&unix.S_IWUSR != 0
}

type openFiles map[fileID]*openFile

// openFiles returns the sandbox's own files that the processes hold: the deleted
// ones and those open for writing. Any other may belong to a lower layer.
func (s *Sandbox) openFiles(processes []proc.Process) openFiles {
	files := openFiles{}
	for _, p := range processes {
		fds, _ := p.Names("fd")
		for _, fd := range fds {
			f, _ := s.openFile(p, fd)
			if f != nil && (f.stat.Nlink == 0 || f.writable()) {
				files[f.id()] = f
			}
		}
	}
	return files
}

// deleted returns the space taken by files that are unlinked but still open, which a
// walk cannot find.
func (files openFiles) deleted() (bytes int64) {
	for _, f := range files {
		if f.stat.Nlink == 0 {
			bytes += f.bytes()
		}
	}
	return bytes
}

// current returns the space that the files take at this moment.
func (files openFiles) current() (bytes int64) {
	for id, f := range files {
		var now openFile
		if unix.Stat(f.link, &now.stat) == nil && now.id() == id {
			bytes += now.bytes()
		}
	}
	return bytes
}
