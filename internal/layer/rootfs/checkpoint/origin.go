package checkpoint

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Kind says how a session keeps its files. The values are stored in manifests.
type Kind string

// The kinds of session.
const (
	Overlay Kind = "overlay"
	Copy    Kind = "copy"
	// MountedCopy is a Copy with namespaces, whose home and temporary directories are layers.
	MountedCopy Kind = "mounted copy"
	MicroVM     Kind = "microvm"
)

// Origin is what a checkpoint's parts were laid over. They mean nothing over anything else.
type Origin struct {
	Kind Kind `json:"kind"`
	// Workspace is the copy-on-write workspace with its symlinks resolved, or empty.
	Workspace Path `json:"workspace,omitempty"`
	InImage   bool `json:"in_image,omitempty"`
	// Image is the image's digest, or the path of one that has none.
	Image Path `json:"image,omitempty"`
	// UID and GID are the commands' ids, and IDs maps the owners of the parts' files.
	UID uint32  `json:"uid"`
	GID uint32  `json:"gid"`
	IDs ids.Map `json:"ids,omitzero"`
}

// Path is a string that survives JSON whatever its bytes.
type Path string

// MarshalText implements encoding.TextMarshaler, with Go's escapes.
func (p Path) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(p))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	s, err := strconv.Unquote(`"` + string(text) + `"`)
	*p = Path(s)
	return err
}

// Admit returns an error that matches spec.ErrConflict unless a sandbox of origin o can
// use files of origin theirs. what names those files for the message.
func (o Origin) Admit(what string, theirs Origin) error {
	differs := func(thing string, was, is Path) error {
		return spec.Conflict(fmt.Sprintf("%s is of another %s: it has %s, and this sandbox has %s", what, thing, cmp.Or(was, "none"), cmp.Or(is, "none")))
	}
	user := func(o Origin) Path { return Path(fmt.Sprintf("%d:%d", o.UID, o.GID)) }
	switch {
	case o.Workspace != theirs.Workspace || o.InImage != theirs.InImage:
		return differs("copy-on-write workspace", theirs.Workspace, o.Workspace)
	case o.Image != theirs.Image:
		return differs("image", theirs.Image, o.Image)
	case o.Kind != theirs.Kind:
		return differs("kind of sandbox", Path(theirs.Kind), Path(o.Kind))
	case user(o) != user(theirs):
		return differs("user", user(theirs), user(o))
	case !reflect.DeepEqual(o.IDs, theirs.IDs):
		return spec.Conflict(what + " was made by another user of this host, or with other subordinate ids")
	}
	return nil
}
