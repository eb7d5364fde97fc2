package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Fold moves the entries of one layer of an overlay into the layer beneath it, which then shows
// what both did. It only renames, so its cost follows the upper one, and the two together show
// the same files at every moment. Empty directories stay behind. Neither may be in use.
func Fold(upper, lower string, m ids.Map) error {
	agent := owner.New(m)
	defer agent.Close()
	return fold(agent, upper, lower, 0)
}

func fold(agent *owner.Agent, upper, lower string, depth int) error {
	if depth > owner.MaxDepth {
		return owner.ErrTooDeep
	}
	from, err := agent.OpenDir(unix.AT_FDCWD, upper)
	if err != nil {
		return err
	}
	defer unix.Close(from)
	to, err := agent.OpenDir(unix.AT_FDCWD, lower)
	if err != nil {
		return err
	}
	defer unix.Close(to)
	var names []string
	err = owner.Names(from, func(name string) error {
		names = append(names, name)
		return nil
	})
	var merged []owner.Attr
	for i := 0; i < len(names) && err == nil; i++ {
		above, below := filepath.Join(upper, names[i]), filepath.Join(lower, names[i])
		st, errStat := agent.Stat(from, names[i])
		old, errOld := agent.Stat(to, names[i])
		switch {
		case errStat != nil:
			err = errStat
		case errors.Is(errOld, unix.ENOENT):
			err = agent.Rename(above, below)
		case st.Mode&unix.S_IFMT == unix.S_IFDIR && old.Mode&unix.S_IFMT == unix.S_IFDIR && !opaque(agent, from, names[i]):
			err = fold(agent, above, below, depth+1)
			merged = append(merged, owner.Attr{Name: names[i], UID: st.Uid, GID: st.Gid, Mode: st.Mode &^ unix.S_IFMT})
		default:
			if err = agent.RemoveAll(below); err == nil {
				err = agent.Rename(above, below)
			}
		}
	}
	return errors.Join(err, agent.Set(to, merged))
}

func opaque(agent *owner.Agent, dir int, name string) bool {
	fd, err := agent.OpenDir(dir, name)
	if err != nil {
		return false // and fold reports it
	}
	defer unix.Close(fd)
	is, _ := agent.Opaque(fd)
	return is
}

// unite moves what lies beneath Checkpointed in a state directory that is no longer in use, so
// that each upper layer holds all of its work. What it cannot move stays as it is.
func unite(dir string, m ids.Map) {
	agent := owner.New(m)
	defer agent.Close()
	for _, name := range []string{WorkspaceUpper, RootUpper, GitUpper} {
		upper, lower := filepath.Join(dir, name), filepath.Join(dir, Checkpointed, name)
		if _, err := os.Lstat(lower); err != nil {
			continue
		}
		if err := fold(agent, upper, lower, 0); err != nil {
			if _, missing := os.Lstat(upper); !errors.Is(missing, fs.ErrNotExist) {
				continue
			}
		}
		if agent.RemoveAll(upper) == nil {
			_ = agent.Rename(lower, upper)
		}
	}
}
