package proto

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// appliedFile is what an Apply left at a path of the host's workspace.
type appliedFile struct {
	_    struct{} `cbor:",toarray"`
	Path string
	Mode uint32
	Size int64
	Hash [32]byte
}

// Update tells the guest what has been applied since the last Update, and then has it take in
// the host's changes. files writes those as an archive for copyin.Update.
func (c *Client) Update(ctx context.Context, applied map[string]baseline.State, files func(io.Writer) error) error {
	if err := c.CheckHistory("Sync"); err != nil {
		return err
	}
	const batch = maxRequest / maxPath / 2
	for names := range slices.Chunk(slices.Sorted(maps.Keys(applied)), batch) {
		req := &request{Op: opApplied}
		for _, name := range names {
			state := applied[name]
			req.Applied = append(req.Applied, appliedFile{Path: name, Mode: state.Mode, Size: state.Size, Hash: state.Hash})
		}
		if _, err := c.ask(ctx, req); err != nil {
			return err
		}
	}
	k, err := c.begin(ctx, &request{Op: opSync})
	if err != nil {
		return err
	}
	defer k.close()
	if err := k.upload(files); err != nil {
		return err
	}
	_, err = k.await()
	return err
}

func unpackApplied(files []appliedFile) map[string]baseline.State {
	applied := map[string]baseline.State{}
	for _, f := range files {
		applied[f.Path] = baseline.State{Mode: f.Mode, Size: f.Size, Hash: f.Hash}
	}
	return applied
}
