package snapshot

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

const (
	indexName    = "index"
	indexVersion = 1
)

// index is what one part adds to a stack. Its file is a sequence of CBOR arrays: the
// header, a record for each path, and then the blobs.
type index struct {
	// level counts how many times over the part was merged from others.
	level   int
	records []record
	blobs   []blob
}

type header struct {
	_              struct{} `cbor:",toarray"`
	Level          int
	Records, Blobs int
}

// record is the new entry of a path. A zero Entry removes the path.
type record struct {
	_     struct{} `cbor:",toarray"`
	Path  string
	Entry // its fields follow in their order
	// Stamp is set only in the file that Dir.SaveStamps writes.
	Stamp *baseline.Stamp
}

// key identifies content.
type key struct {
	Size int64
	Hash owner.Hash
}

func keyOf(s baseline.State) key { return key{s.Size, s.Hash} }

// blob says where in its part a content lies.
type blob struct {
	_ struct{} `cbor:",toarray"`
	key
	File   string
	Offset int64
}

// decoding accepts invalid UTF-8, because a path may hold any bytes.
var decoding = sync.OnceValue(func() cbor.DecMode {
	mode, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode() // the options are valid
	return mode
})

func (x *index) write(name string) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// The buffer keeps the first error of a write, and these values always encode.
	out := bufio.NewWriterSize(f, 64<<10)
	encoder := cbor.NewEncoder(out)
	_ = encoder.Encode(indexVersion)
	_ = encoder.Encode(header{Level: x.level, Records: len(x.records), Blobs: len(x.blobs)})
	for i := range x.records {
		_ = encoder.Encode(&x.records[i])
	}
	for i := range x.blobs {
		_ = encoder.Encode(&x.blobs[i])
	}
	return cmp.Or(out.Flush(), f.Close())
}

func damaged(name string, cause error) error { return fmt.Errorf("%s is damaged: %w", name, cause) }

func pathError(name string, err error) error { return fmt.Errorf("%.300q: %w", name, err) }

func readIndex(name string) (*index, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	decoder := decoding().NewDecoder(bufio.NewReaderSize(f, 64<<10))
	var version int
	if err := decoder.Decode(&version); err != nil {
		return nil, damaged(name, err)
	}
	if version != indexVersion {
		return nil, fmt.Errorf("%s has format version %d, and this program reads %d; use a newer version of it", name, version, indexVersion)
	}
	var h header
	err = decoder.Decode(&h)
	x := &index{level: h.Level}
	for err == nil && len(x.records) < h.Records {
		var r record
		err = cmp.Or(decoder.Decode(&r), r.check())
		x.records = append(x.records, r)
	}
	for err == nil && len(x.blobs) < h.Blobs {
		var b blob
		err = cmp.Or(decoder.Decode(&b), b.check())
		x.blobs = append(x.blobs, b)
	}
	if err != nil {
		return nil, damaged(name, err)
	}
	return x, nil
}

func (r *record) check() error {
	switch {
	case r.Path != path.Clean(r.Path) || r.Path == "." || !filepath.IsLocal(r.Path) || len(r.Path) > nofollow.MaxPath:
		return pathError(r.Path, errors.New("not a clean relative path"))
	case r.Exists() && !r.IsDir() && !r.IsBlob(), r.Size < 0:
		return pathError(r.Path, errors.New("bad type or size"))
	}
	return nil
}

func (b *blob) check() error {
	if !isData(b.File) || strings.ContainsAny(b.File, `/\:`) || b.Offset < 0 {
		return fmt.Errorf("%.300q is not a file of the part", b.File)
	}
	return nil
}
