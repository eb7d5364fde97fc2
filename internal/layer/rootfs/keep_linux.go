package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Frozen layers lie in a store, which may belong to another session and goes with its last user.
// So a state directory that is being kept has a copy of them, merged into one. That copy gets an
// upper directory's files before they leave for the store, so a kill at any moment loses none.

// keepFrozen makes the kept copy show the layers of parts, if the work is being kept. Its cost
// follows the parts that the session does not have yet, unless it has some that parts lack.
func (w *Work) keepFrozen(ctx context.Context, parts []*checkpoint.Part, more ...string) error {
	w.keeping.Lock()
	defer w.keeping.Unlock()
	frozen := w.parts(checkpoint.Layers)
	extends := w.keptFrozen && len(frozen) <= len(parts) && slices.Equal(frozen, parts[:len(frozen)])
	w.keptFrozen = false
	if !w.keeper.Held() {
		// A later Keep must not find an old state.
		return w.remove(filepath.Join(w.State, state.Checkpointed))
	}
	if extends {
		parts = parts[len(frozen):]
	}
	if err := w.copyForKeeper(ctx, slices.Concat(more, topFirst(parts)), extends); err != nil {
		return fmt.Errorf("keep what was written before the last checkpoint: %w", err)
	}
	w.keptFrozen = true
	return nil
}

// copyForKeeper lays some layers, top first, over the kept copy, or else replaces it by them.
func (w *Work) copyForKeeper(ctx context.Context, dirs []string, over bool) (err error) {
	kept, draft := filepath.Join(w.State, state.Checkpointed), filepath.Join(w.State, mounts.WorkPrefix+state.Checkpointed)
	if len(dirs) == 0 && over {
		return nil
	} else if len(dirs) == 0 {
		return w.remove(kept)
	}
	defer func() { err = errors.Join(err, w.remove(draft)) }()
	copier := layers.Copier{Map: w.root.config.IDs, Skip: func(name string, _ *unix.Stat_t) bool {
		return !strings.Contains(name, "/") && (name == state.PrivateUpper || !slices.Contains(w.uppers(), name))
	}}
	if err := cmp.Or(w.remove(draft), os.Mkdir(draft, 0o700), copier.Merge(ctx, draft, dirs...)); err != nil {
		return err
	}
	truststore.Strip(filepath.Join(draft, state.RootUpper))
	if _, err := os.Lstat(kept); err != nil {
		return os.Rename(draft, kept)
	}
	if over {
		return state.Fold(draft, kept, w.root.config.IDs)
	}
	if unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, kept, unix.RENAME_EXCHANGE) == nil {
		return nil
	}
	return cmp.Or(w.remove(kept), os.Rename(draft, kept)) // some file systems cannot exchange
}
