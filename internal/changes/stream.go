package changes

import (
	"bufio"
	"crypto/sha1"
	"encoding/binary"
	"io"
)

// A stream is streamMagic, a count of 32 bits, and then for each change a
// record, the path and the new content.
const streamMagic = "sandbox-changes 1\n"

type record struct {
	PathLen uint16
	Mode    uint32 // 0 for a deletion
	Size    int64
	// What the sender began with, to compare with the host's file.
	OldMode uint32
	OldHash [sha1.Size]byte
}

// Export writes all the changes for Import.
func (s *Set) Export(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	if _, err := out.Write(binary.BigEndian.AppendUint32([]byte(streamMagic), uint32(len(s.entries)))); err != nil {
		return err
	}
	for _, e := range s.entries {
		head, err := binary.Append(nil, binary.BigEndian, record{uint16(len(e.path)), e.new.mode, e.new.size, e.old.mode, e.old.hash})
		if err != nil {
			return err
		}
		if _, err := out.Write(append(head, e.path...)); err != nil {
			return err
		}
		if _, err := io.Copy(out, s.content.open(e.new)); err != nil {
			return err
		}
	}
	return out.Flush()
}
