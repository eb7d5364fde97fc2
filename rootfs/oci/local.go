package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

var errNoNames = errors.New("it is a root file system, with no named images to pick from")

// fromPath stores the image at an absolute path, and returns its digest.
func (u unpacker) fromPath(ctx context.Context, path, pick string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	record := image.Name{Ref: strings.TrimSuffix(path+":"+pick, ":"), Platform: u.platform.String()}
	if !info.IsDir() {
		record.Stamp = image.Stamp(path)
		if known, ok := u.store.Lookup(ctx, record); ok && record.Stamp != "" && u.pull != PullAlways {
			return known.Digest, nil
		}
	}
	release, err := u.store.Claim(ctx, record)
	if err != nil {
		return "", err
	}
	defer release()
	switch {
	case info.Mode().IsRegular():
		if known, ok := u.store.Lookup(ctx, record); ok && record.Stamp != "" && u.pull != PullAlways {
			return known.Digest, nil
		}
		record.Digest, err = u.fromFile(ctx, path, pick)
	case !info.IsDir():
		err = errors.New("it is neither a directory nor a regular file")
	case isLayout(path):
		record.Digest, err = u.fromFiles(ctx, directory(path), pick)
	case pick != "":
		err = errNoNames
	default:
		record.Digest, err = u.store.AddDir(ctx, path, u.limits)
	}
	if err != nil {
		return "", err
	}
	return record.Digest, u.store.Record(record)
}

// directory reads an OCI layout from the file system.
type directory string

func (dir directory) open(name string) (io.ReadCloser, int64, error) {
	name = filepath.Join(string(dir), filepath.Clean("/"+name))
	info, err := os.Stat(name)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	}
	f, err := os.Open(name)
	return f, info.Size(), err
}

func (u unpacker) fromFile(ctx context.Context, path, pick string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	a, err := u.openArchive(ctx, f)
	switch {
	case errors.Is(err, tar.ErrHeader):
		return "", fmt.Errorf("it is not a tar archive, or is damaged: %w", err)
	case err != nil:
		return "", explain(err)
	case a != nil:
		defer a.file.Close()
		return u.fromFiles(ctx, a, pick)
	case pick != "":
		return "", errNoNames
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return "", err
	}
	m := &meter{report: u.progress, Progress: Progress{Total: size}}
	return u.store.Add(ctx, u.limits, func(b *image.Builder) (string, image.Config, error) {
		raw := verify(io.TeeReader(io.NewSectionReader(f, 0, size), m), v1.Hash{}, size)
		pack, err := b.Begin(ctx, "")
		if err != nil {
			return "", image.Config{}, err
		}
		s := newStream(ctx, raw, u.limits, pack)
		defer s.close()
		err = b.AddArchive(ctx, s)
		if err == nil {
			_, err = io.Copy(io.Discard, s)
		}
		s.close()
		if err == nil {
			_, err = io.Copy(io.Discard, image.Cancellable(ctx, raw))
		}
		return "sha256:" + raw.hex(), image.Config{}, explain(err)
	})
}
