package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// lockDir locks a directory without waiting, or returns ErrInUse.
func lockDir(dir string, exclusive bool) (unlock func(), err error) {
	mode := flock.Shared
	if exclusive {
		mode = flock.Exclusive
	}
	held, err := flock.TryPath(dir, unix.O_DIRECTORY, mode)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return held.Release, nil
}

func checkOwner(dir string) error {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return err
	}
	if int(st.Uid) != os.Geteuid() {
		return fmt.Errorf("the directory belongs to another user (uid %d)", st.Uid)
	}
	return nil
}

func removeTree(dir string, m ids.Map) error {
	agent := owner.New(m)
	defer agent.Close()
	return agent.RemoveAll(dir)
}

// copyTree copies the entries of src into the empty directory dst.
func copyTree(ctx context.Context, dst, src string, m ids.Map) error {
	return layers.Copier{Map: m}.Merge(ctx, dst, src)
}

func digestTree(ctx context.Context, dir string, m ids.Map) (string, error) {
	return layers.Digest(ctx, dir, m)
}

func treeSize(ctx context.Context, dir string, m ids.Map) (int64, error) {
	usage, err := state.Meter{Map: m, Upper: true}.Measure(ctx, dir)
	return usage.Bytes, err
}
