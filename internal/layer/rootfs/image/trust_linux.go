package image

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"path"

	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
)

// addWritten adds an entry that a command wrote. If that is a trust store, it leaves out the
// gateway's authority, which the command's own tools have copied there.
func (b *Builder) addWritten(ctx context.Context, e *entry) error {
	switch {
	case !truststore.MayHold(path.Join("/", e.Name)):
	case e.Typeflag == tar.TypeSymlink && truststore.IsOwnLink(e.Linkname):
		return nil
	case e.Typeflag == tar.TypeReg && 0 < e.Size && e.Size <= truststore.MaxStore:
		store, err := io.ReadAll(io.LimitReader(e.content, e.Size))
		if err != nil {
			return err
		}
		clean, _ := truststore.Clean(store)
		if len(clean) == 0 && e.stat.Nlink == 1 {
			return nil
		}
		e.Size = int64(len(clean))
		return b.add(ctx, &e.Header, bytes.NewReader(clean), e.Size)
	}
	return b.add(ctx, &e.Header, e.content, e.cost())
}
