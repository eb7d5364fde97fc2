package dockerfile

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	symbolic "github.com/tonistiigi/dchapes-mode"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// lookUpOwner resolves USER[:GROUP] in an image's accounts, as BuildKit does for files: a name
// alone brings its own group, and a number alone is the group too. "" is root.
func lookUpOwner(t tree, text string) (owner ids.Owner, err error) {
	user, group, _ := strings.Cut(text, ":")
	var db ids.Database
	if id, ok := parseID(user); ok {
		owner = ids.Owner{UID: id, GID: id}
	} else {
		if db.Passwd, err = readSmall(t, "/etc/passwd"); err != nil {
			return owner, err
		}
		account, ok := db.ByName(user)
		if !ok {
			return owner, fmt.Errorf("user %q is not in the image's /etc/passwd", user)
		}
		owner = ids.Owner{UID: account.UID, GID: account.GID}
	}
	if group == "" {
		return owner, nil
	}
	var ok bool
	if owner.GID, ok = parseID(group); ok {
		return owner, nil
	}
	if db.Group, err = readSmall(t, "/etc/group"); err != nil {
		return owner, err
	}
	if owner.GID, ok = db.GroupID(group); !ok {
		return owner, fmt.Errorf("group %q is not in the image's /etc/group", group)
	}
	return owner, nil
}

// parseID reads what needs no account: a number, or root.
func parseID(text string) (uint32, bool) {
	if text == "" || text == "root" {
		return 0, true
	}
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32
}

// parseMode reads the value of --chmod, and returns a function that applies it.
func parseMode(text string) (func(*tar.Header), error) {
	if text == "" {
		return func(*tar.Header) {}, nil
	}
	if text[0] >= '0' && text[0] <= '9' {
		if mode, err := strconv.ParseUint(text, 8, 12); err == nil {
			return func(h *tar.Header) { h.Mode = int64(mode) }, nil
		}
	} else if changes, err := symbolic.ParseWithUmask(text, 0); err == nil {
		return func(h *tar.Header) { h.Mode = unixMode(changes.Apply(h.FileInfo().Mode())) }, nil
	}
	return nil, fmt.Errorf("--chmod=%.80s is not a mode, such as 755 or u+x", text)
}

func unixMode(mode fs.FileMode) int64 {
	bits := int64(mode.Perm())
	for i, special := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&special != 0 {
			bits |= 0o1000 << i
		}
	}
	return bits
}
