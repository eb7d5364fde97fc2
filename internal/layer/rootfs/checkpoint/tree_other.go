//go:build !linux

package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/lockdir"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Other systems have only copies, whose parts hold nothing but regular files.

func lockDir(dir string, exclusive bool) (unlock func(), err error) {
	unlock, err = lockdir.TryDir(dir, exclusive)
	if errors.Is(err, lockdir.ErrLocked) {
		return nil, ErrInUse
	}
	return unlock, err
}

func checkOwner(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	// Windows has no such ids, and answers -1.
	if uid, _ := owner.Of(info); os.Geteuid() >= 0 && int(uid) != os.Geteuid() {
		return fmt.Errorf("the directory belongs to another user (uid %d)", uid)
	}
	return nil
}

func removeTree(dir string, _ ids.Map) error { return lockdir.Remove(dir) }

func copyTree(ctx context.Context, dst, src string, _ ids.Map) error {
	return snapshot.CopyPart(ctx, dst, src)
}

func digestTree(ctx context.Context, dir string, _ ids.Map) (string, error) {
	return snapshot.DigestPart(ctx, dir)
}

func treeSize(_ context.Context, dir string, _ ids.Map) (bytes int64, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes, err
}
