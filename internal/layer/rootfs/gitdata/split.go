package gitdata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
)

// linkExtension is the signature of the extension by which a split index names its
// shared index. See "Split index" in gitformat-index(5).
const linkExtension = "link"

// ReadWholeIndex is like ReadIndex, but also reads a split index. readBeside returns the
// content of another file in the index's directory.
func ReadWholeIndex(index []byte, format Format, readBeside func(name string) []byte, visit func(name []byte, e Entry)) bool {
	// An entry without a name replaces one of the shared index.
	var replacements []Entry
	rest, ok := scanIndex(index, format, func(name []byte, e Entry) {
		if len(name) == 0 {
			replacements = append(replacements, e)
		} else {
			visit(name, e)
		}
	})
	link, split := bytes.CutPrefix(rest, []byte(linkExtension))
	if !ok || !split {
		return ok && replacements == nil
	}
	const sizeField = 4
	if len(link) < sizeField+int(format) {
		return false
	}
	shared := readBeside("sharedindex." + hex.EncodeToString(link[sizeField:][:format]))
	most := len(shared) / idOffset
	deleted, link, okDeleted := readBitmap(link[sizeField+format:], most)
	replaced, _, okReplaced := readBitmap(link, most)
	if !okDeleted || !okReplaced {
		return false
	}
	position := -1
	return ReadIndex(shared, format, func(name []byte, e Entry) {
		position++
		e.Shared = true
		if replaced[position] && len(replacements) > 0 {
			e, replacements = replacements[0], replacements[1:]
		}
		if !deleted[position] {
			visit(name, e)
		}
	})
}

// readBitmap decodes the first count bits of a bitmap in git's EWAH format, and
// returns the data that follows it. Each marker word gives a run of equal bits,
// and the number of plain words after the run.
func readBitmap(data []byte, count int) (bits []bool, rest []byte, ok bool) {
	const header, trailer, wordSize = 8, 4, 8
	if len(data) < header+trailer {
		return nil, nil, false
	}
	size := int64(binary.BigEndian.Uint32(data[4:])) * wordSize
	if size > int64(len(data)-header-trailer) {
		return nil, nil, false
	}
	bits = make([]bool, count)
	var at, plainWords uint64
	for raw := range slices.Chunk(data[header:][:size], wordSize) {
		word := binary.BigEndian.Uint64(raw)
		isPlain, length := plainWords > 0, uint64(64)
		if isPlain {
			plainWords--
		} else {
			length, plainWords = 64*uint64(uint32(word>>1)), word>>33
		}
		for end := min(at+length, uint64(count)); at < end; at++ {
			bits[at] = word&1 != 0
			if isPlain {
				word >>= 1
			}
		}
	}
	return bits, data[header+size+trailer:], true
}
