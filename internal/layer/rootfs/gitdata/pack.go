package gitdata

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"slices"
)

// The layout of packs and their indexes: https://git-scm.com/docs/gitformat-pack
const (
	packIndexMagic = "\xfftOc\x00\x00\x00\x02"
	fanOutSize     = 256 * 4
	largeOffset    = 1 << 31

	kindOffsetDelta = 6
	kindIDDelta     = 7

	// maxDeltas is the longest chain that git makes. It also ends a cycle.
	maxDeltas = 4095
)

// packed returns the content that a pack has under this id.
func (s *Store) packed(name string, id []byte) ([]byte, bool) {
	index, ok := s.open(name + ".idx")
	if !ok {
		return nil, false
	}
	defer index.Close()
	offset, ok := findInPack(index, id)
	if !ok {
		return nil, false
	}
	pack, ok := s.open(name + ".pack")
	if !ok {
		return nil, false
	}
	defer pack.Close()
	object, ok := s.unpack(index, pack, offset)
	return object.Content, ok && object.Kind == Blob
}

// findInPack searches a pack's index of version 2, and returns an object's offset.
func findInPack(index io.ReaderAt, id []byte) (int64, bool) {
	head := make([]byte, len(packIndexMagic)+fanOutSize)
	if _, err := index.ReadAt(head, 0); err != nil || !bytes.HasPrefix(head, []byte(packIndexMagic)) {
		return 0, false
	}
	upTo := func(firstByte int) int64 {
		return int64(binary.BigEndian.Uint32(head[len(packIndexMagic)+4*firstByte:]))
	}
	count, idSize := upTo(255), int64(len(id))
	ids := int64(len(head))
	offsets := ids + count*(idSize+4) // past the checksums
	low, high := int64(0), upTo(int(id[0]))
	if id[0] > 0 {
		low = upTo(int(id[0]) - 1)
	}
	candidate := make([]byte, idSize)
	for low < high {
		middle := (low + high) / 2
		if _, err := index.ReadAt(candidate, ids+middle*idSize); err != nil {
			return 0, false
		}
		switch order := bytes.Compare(candidate, id); {
		case order < 0:
			low = middle + 1
		case order > 0:
			high = middle
		default:
			return readOffset(index, offsets+4*middle, offsets+4*count)
		}
	}
	return 0, false
}

// readOffset reads an offset of 31 bits, or follows it to the table of larger ones.
func readOffset(index io.ReaderAt, at, largeTable int64) (int64, bool) {
	var raw [8]byte
	if _, err := index.ReadAt(raw[:4], at); err != nil {
		return 0, false
	}
	offset := int64(binary.BigEndian.Uint32(raw[:]))
	if offset < largeOffset {
		return offset, true
	}
	_, err := index.ReadAt(raw[:], largeTable+8*(offset-largeOffset))
	return int64(binary.BigEndian.Uint64(raw[:])), err == nil
}

// unpack follows deltas down to an object, and applies them on the way back.
func (s *Store) unpack(index, pack io.ReaderAt, offset int64) (Object, bool) {
	var deltas [][]byte
	var held uint64
	for len(deltas) <= maxDeltas {
		if !s.Budget.Spend(stepCost) {
			break
		}
		object, ok := s.readObject(index, pack, offset)
		if !ok {
			break
		}
		content, ok := s.readContent(pack, object)
		if !ok {
			break
		}
		if object.isDelta() {
			// The deltas of a chain are all in memory at once.
			held += uint64(len(content))
			if held > s.maxSize() {
				break
			}
			deltas, offset = append(deltas, content), object.base
			continue
		}
		for _, delta := range slices.Backward(deltas) {
			content, ok = s.applyDelta(content, delta)
			if !ok {
				return Object{}, false
			}
		}
		return Object{object.kind, content}, true
	}
	return Object{}, false
}

// packedKind is like unpack, but reads only headers.
func (s *Store) packedKind(index, pack io.ReaderAt, offset int64) (Kind, bool) {
	for range maxDeltas + 1 {
		object, ok := s.readObject(index, pack, offset)
		if !ok || !object.isDelta() {
			return object.kind, ok
		}
		offset = object.base
	}
	return 0, false
}

// packObject is the header of an object, or of a delta against the one at the offset base.
type packObject struct {
	kind    Kind
	size    uint64
	content int64 // its offset
	base    int64
}

func (o packObject) isDelta() bool { return o.kind == kindOffsetDelta || o.kind == kindIDDelta }

func (s *Store) readObject(index, pack io.ReaderAt, offset int64) (object packObject, ok bool) {
	var head [binary.MaxVarintLen64 + 1 + SHA256]byte
	if n, _ := pack.ReadAt(head[:], offset); n == 0 {
		return object, false
	}
	kind, size, at := Kind(head[0]>>4&7), uint64(head[0]&15), 1
	if head[0]&0x80 != 0 {
		high, length := binary.Uvarint(head[1:])
		if length <= 0 || high > math.MaxInt64>>4 {
			return object, false
		}
		size, at = size|high<<4, at+length
	}
	switch kind {
	case Commit, Tree, Blob, Tag:
		ok = true
	case kindOffsetDelta:
		distance, length := offsetVarint(head[at:])
		object.base, ok = offset-distance, length > 0
		at += length
	case kindIDDelta:
		object.base, ok = findInPack(index, head[at:at+int(s.Format)])
		at += int(s.Format)
	}
	object.kind, object.size, object.content = kind, size, offset+int64(at)
	return object, ok
}

func (s *Store) readContent(pack io.ReaderAt, object packObject) ([]byte, bool) {
	inflated, ok := s.inflate(io.NewSectionReader(pack, object.content, math.MaxInt32))
	if !ok {
		return nil, false
	}
	return s.read(inflated, object.size)
}

// applyDelta builds an object from pieces of its base and of the delta itself.
func (s *Store) applyDelta(base, delta []byte) ([]byte, bool) {
	in := bytes.NewBuffer(delta)
	baseSize, errBase := binary.ReadUvarint(in)
	size, err := binary.ReadUvarint(in)
	if errBase != nil || err != nil || baseSize != uint64(len(base)) {
		return nil, false
	}
	if !s.admit(size) {
		return nil, false
	}
	content := make([]byte, 0, size)
	for in.Len() > 0 {
		var piece []byte
		if op, _ := in.ReadByte(); op&0x80 == 0 {
			piece = in.Next(int(op))
		} else {
			piece = copiedPiece(base, op, in)
		}
		if len(piece) == 0 || len(piece) > int(size)-len(content) {
			return nil, false
		}
		content = append(content, piece...)
	}
	return content, len(content) == int(size)
}

// copiedPiece decodes a copy instruction, whose low bits say which of the four
// bytes of an offset and the three of a length follow.
func copiedPiece(base []byte, op byte, in *bytes.Buffer) []byte {
	var fields uint64
	for i := range 7 {
		if op&(1<<i) != 0 {
			c, _ := in.ReadByte()
			fields |= uint64(c) << (8 * i)
		}
	}
	from, length := fields&math.MaxUint32, fields>>32
	if length == 0 {
		length = 1 << 16
	}
	if from+length > uint64(len(base)) {
		return nil
	}
	return base[from : from+length]
}
