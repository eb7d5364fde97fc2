package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// lookahead is how many layers download while an earlier one is unpacked.
const lookahead = 3

type unpacker struct {
	*options
	store *image.Store
}

// unpack stores an image, unless it is there.
func (u unpacker) unpack(ctx context.Context, r *recipe, m *meter, remote bool) error {
	if u.store.Has(ctx, r.digest) {
		return checkPlatform(u.store.Platform(r.digest), u.platform)
	}
	data, err := r.config(ctx)
	if err != nil {
		return fmt.Errorf("configuration: %w", err)
	}
	c, err := parseConfig(data, len(r.layers), u.platform)
	if err != nil {
		return err
	}
	var total int64
	for _, l := range r.layers {
		if l.size > archiveLimit(u.limits)-total {
			return fmt.Errorf("the image is over the size limit of %d bytes", u.limits.Bytes)
		}
		total += l.size
	}
	m.start(total)
	_, err = u.store.Add(ctx, u.limits, func(b *image.Builder) (string, image.Config, error) {
		return r.digest, c.stored(), u.addLayers(ctx, b, r.layers, c, m, remote)
	})
	return err
}

type download struct {
	io.ReadCloser
	err error
}

func (u unpacker) addLayers(ctx context.Context, b *image.Builder, layers []layer, c *config, m *meter, remote bool) error {
	ctx, cancel := context.WithCancel(ctx)
	ahead := map[int]chan download{}
	defer func() {
		cancel()
		for _, pending := range ahead {
			if d := <-pending; d.err == nil {
				d.Close()
			}
		}
	}()
	for i, l := range layers {
		diff := c.RootFS.DiffIDs[i]
		if reused, err := b.Reuse(ctx, diff.String()); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		} else if reused {
			m.add(int(l.size))
			continue
		}
		for next := i + 1; remote && next < min(len(layers), i+1+lookahead); next++ {
			if ahead[next] == nil && !u.store.HasLayer(c.RootFS.DiffIDs[next].String()) {
				pending := make(chan download, 1)
				ahead[next] = pending
				go func() { pending <- u.download(ctx, layers[next], m) }()
			}
		}
		var d download
		if pending := ahead[i]; pending != nil {
			d = <-pending
			delete(ahead, i)
		} else {
			d = openLayer(ctx, l, m)
		}
		if d.err == nil {
			d.err = u.addLayer(ctx, b, d, diff)
		}
		if d.err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), explain(d.err))
		}
	}
	return nil
}

// source is a layer's checked content. Closing it interrupts a read.
type source struct {
	io.Reader
	io.Closer
}

func openLayer(ctx context.Context, l layer, m *meter) download {
	r, err := l.open(ctx)
	if err != nil {
		return download{err: err}
	}
	return download{ReadCloser: source{verify(io.TeeReader(r, m), l.digest, l.size), r}}
}

// download fetches a layer into a file without a name.
func (u unpacker) download(ctx context.Context, l layer, m *meter) download {
	d := openLayer(ctx, l, m)
	if d.err != nil {
		return d
	}
	defer d.Close()
	f, err := state.TempFile(u.store.Temp())
	if err != nil {
		return download{err: err}
	}
	_, err = io.Copy(f, d.ReadCloser)
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return download{err: err}
	}
	return download{ReadCloser: f}
}

func (u unpacker) addLayer(ctx context.Context, b *image.Builder, raw io.ReadCloser, diffID v1.Hash) error {
	pack, err := b.Begin(ctx, diffID.String())
	if err != nil {
		raw.Close()
		return err
	}
	s := newStream(ctx, raw, u.limits, pack)
	defer s.close()
	defer raw.Close()
	plain := verify(s, diffID, -1)
	err = b.AddLayer(ctx, plain)
	if err == nil {
		_, err = io.Copy(io.Discard, plain) // the digest is verified at the end of the stream
	}
	// A layer that cannot be decoded was probably corrupted on the way. Read the rest,
	// so that a wrong digest is reported instead of the decoding error.
	if err != nil && ctx.Err() == nil && (s.ended || errors.Is(err, tar.ErrHeader)) {
		s.close()
		if _, cause := io.Copy(io.Discard, image.Cancellable(ctx, raw)); cause != nil {
			return cause
		}
	}
	return err
}

// meter counts the bytes written to it.
type meter struct {
	mu     sync.Mutex
	report func(Progress)
	count  int64 // since start
	Progress
}

// start resets the count. After a restart, the reported progress stands still until the
// count has caught up, so that it never goes backwards.
func (m *meter) start(total int64) {
	m.count, m.Total = 0, total
	m.add(0)
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(len(p))
	return len(p), nil
}

func (m *meter) add(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count += int64(n)
	m.Done = min(max(m.Done, m.count), m.Total)
	if m.report != nil {
		m.report(m.Progress)
	}
}
