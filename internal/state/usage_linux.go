package state

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/ids"
	"github.com/sandbox/sandbox/internal/owner"
)

// entryCost stands for an inode and its name, so that empty files are not free.
const entryCost = 256

// Usage adds up the disk space beneath dir, which may be in use. A tree too
// deep to measure is an error. Files that are unlinked but still open are not
// seen.
func Usage(dir string, m ids.Map) (int64, error) {
	u := usage{agent: owner.New(m), linked: map[uint64]bool{}}
	defer u.agent.Close()
	if err := u.walk(unix.AT_FDCWD, dir, 0); err != nil {
		return u.bytes, fmt.Errorf("measure %s: %w", dir, err)
	}
	return u.bytes, nil
}

type usage struct {
	agent  *owner.Agent
	linked map[uint64]bool
	bytes  int64
}

func (u *usage) walk(parent int, name string, depth int) error {
	if depth > owner.MaxDepth {
		return owner.ErrTooDeep
	}
	dir, err := u.agent.OpenDir(parent, name)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return owner.Names(dir, func(name string) error {
		st, err := u.agent.Stat(dir, name)
		if err == nil {
			isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
			u.bytes += entryCost
			if !u.linked[st.Ino] {
				u.bytes += st.Blocks * 512
			}
			if isDir {
				err = u.walk(dir, name, depth+1)
			} else if st.Nlink > 1 {
				u.linked[st.Ino] = true
			}
		}
		if owner.Gone(err) {
			return nil
		}
		return err
	})
}
