package copyin

import (
	"path"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Copied lists the files of one directory tree that a guest has been sent, by path.
type Copied map[string]Stamp

// Stamp changes whenever a host's file does, or what the guest may see of it. The zero
// value matches no file.
type Stamp struct {
	_           struct{} `cbor:",toarray"`
	Inode       uint64
	Changed     int64 // in Unix nanoseconds
	Dir, Masked bool
}

// Tracking has Pack write only what has changed in a directory tree, for [Update].
type Tracking struct {
	Top string
	// Now is when the packing begins. Any later change to a file must get a later timestamp.
	Now time.Time
	// Before is what the guest has, and Pack fills in After.
	Before, After Copied
}

// note records a file that the guest is to have, and reports whether it has it already.
func (t *Tracking) note(name string, stamp Stamp) (unchanged bool) {
	if stamp.Changed > t.Now.UnixNano() {
		stamp.Inode, stamp.Changed = 0, 0 // it could change again and keep its timestamp
	}
	t.After[name] = stamp
	return stamp.Changed != 0 && t.Before[name] == stamp
}

// removed returns the topmost paths that the guest has and should no longer have.
func (t *Tracking) removed() (names []string) {
	for name := range t.Before {
		if _, stays := t.After[name]; !stays && t.After[path.Dir(name)].Dir {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Interrupted returns what the guest may have if the update did not finish. The next
// one then sends or removes each path that this one may have touched.
func (t *Tracking) Interrupted() Copied {
	may := Copied{}
	for _, files := range []Copied{t.Before, t.After} {
		for name, stamp := range files {
			if t.Before[name] != t.After[name] {
				stamp = Stamp{}
			}
			may[name] = stamp
		}
	}
	return may
}

// Encode returns the form in which sessions and checkpoints keep the list. It is CBOR,
// with byte strings for paths.
func (c Copied) Encode() ([]byte, error) {
	enc, err := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	if err != nil {
		return nil, err
	}
	return enc.Marshal(c)
}

// DecodeCopied undoes Encode.
func DecodeCopied(data []byte) (c Copied, err error) {
	dec, err := cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, MaxMapPairs: max(len(data), 16)}.DecMode()
	if err == nil {
		err = dec.Unmarshal(data, &c)
	}
	return c, err
}
