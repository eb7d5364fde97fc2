package workcopy

import (
	"context"
	"io/fs"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Sync brings in what the host has changed and the session has not. sources has the masks
// as of now.
func (c *Copy) Sync(ctx context.Context, sources []Source) error {
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	c.update(sources)
	release, err := changes.HoldStill(ctx, c.config.Sources[0].Dir)
	if err != nil {
		return err
	}
	defer release()
	now := time.Now()
	changes.AwaitFileClock(now)
	for _, s := range c.config.Sources {
		if err := c.syncSource(ctx, s, now, func(string) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// update takes the new masks of the sources that the copy has.
func (c *Copy) update(sources []Source) {
	for i, old := range c.config.Sources {
		for _, s := range sources {
			if s.Name == old.Name && s.Dir == old.Dir {
				c.config.Sources[i] = s
			}
		}
	}
}

// syncSource syncs the paths that wanted accepts. now is as in baseline.Sides.
func (c *Copy) syncSource(ctx context.Context, s Source, now time.Time, wanted func(name string) bool) error {
	h, err := c.openHost(s)
	if err != nil {
		return err
	}
	defer h.tree.Close()
	t, err := nofollow.Open(c.Dir(), nofollow.AsIs)
	if err != nil {
		return err
	}
	defer t.Close()
	own, err := t.Dir(s.Name)
	if err != nil {
		return err
	}
	var masked []string
	err = c.ledgers[s.Name].Baseline.Sync(ctx, baseline.Sides{
		Host: h.tree.Top(), Session: own, Now: now, Readable: h.shows, Made: inheritOwner,
		Skip: func(name string) bool {
			if !wanted(name) || h.omits(name) {
				return true
			}
			isMasked := h.hides(name)
			if !isMasked && h.mayPoint(name) {
				if info, err := h.tree.Lstat(name); err == nil {
					_, isMasked = h.mask(name, info)
				}
			}
			if isMasked {
				masked = append(masked, name)
			}
			return isMasked
		},
	})
	if err != nil {
		return err
	}
	return c.withMasker(func(m *masker) error {
		if m.Name != s.Name {
			return nil
		}
		return m.apply(ctx, masked, spare)
	})
}

// inheritOwner gives a file that Sync has made to the owner of the host's, so that a root
// caller's commands have the same rights to both.
func inheritOwner(dir *os.Root, name string, host fs.FileInfo) error {
	if os.Geteuid() != 0 {
		return nil
	}
	uid, gid := owner.Of(host)
	return snapshot.UnlessRefused(dir.Lchown(name, int(uid), int(gid)))
}
