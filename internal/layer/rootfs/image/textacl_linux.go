package image

import (
	"archive/tar"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// textACL is an ACL as tar --acls writes it. It names accounts, so it waits for the end of its layer.
type textACL struct {
	file       *node
	attr, text string
}

// noteTextACLs remembers those ACLs of an entry that it does not also have as attributes.
func (b *Builder) noteTextACLs(h *tar.Header, n *node) {
	for _, which := range []string{"access", "default"} {
		text, attr := h.PAXRecords["SCHILY.acl."+which], aclPrefix+which
		applies := n.is(unix.S_IFDIR) || n.is(unix.S_IFREG) && which == "access"
		if applies && text != "" && h.PAXRecords[paxPrefix+attr] == "" {
			b.textACLs, b.notes = append(b.textACLs, textACL{n, attr, text}), b.notes+len(text)
		}
	}
}

func (b *Builder) applyTextACLs() error {
	if len(b.textACLs) == 0 {
		return nil
	}
	passwd, group, err := b.accounts()
	db, known := ids.Database{Passwd: []byte(passwd), Group: []byte(group)}, map[[2]string]int64{}
	lookUp := func(kind, name string) int64 {
		key := [2]string{kind, name}
		if _, ok := known[key]; !ok {
			known[key] = accountID(db, kind == "group", name)
		}
		return known[key]
	}
	for _, a := range b.textACLs {
		if value, entries := parseACL(a.text, lookUp); entries > 3 || entries == 3 && a.attr == aclPrefix+"default" { // three only repeat the mode
			xattrs := slices.DeleteFunc(slices.Clone(a.file.xattrs), func(x owner.Xattr) bool { return x.Name == a.attr })
			a.file.xattrs = sortXattrs(append(xattrs, owner.Xattr{Name: a.attr, Value: value}))
		}
	}
	b.textACLs = nil
	return err
}

// accountID returns the id of a user or a group, or -1.
func accountID(db ids.Database, group bool, name string) int64 {
	id, ok := parseID(name)
	if !ok && group {
		id, ok = db.GroupID(name)
	} else if !ok {
		var account ids.Account
		account, ok = db.ByName(name)
		id = account.UID
	}
	if !ok && name != "root" {
		return -1
	}
	return int64(id)
}

// parseACL turns the long text form of acl(5) into an attribute's value. It leaves out the entries
// for accounts that the image lacks. A fourth field, which some archivers add, is the id.
func parseACL(text string, lookUp func(kind, name string) int64) (value []byte, count int) {
	type entry struct {
		tag, rights uint16
		id          int64
	}
	var entries []entry
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		line, _, _ = strings.Cut(line, "#")
		f := append(strings.Split(strings.TrimSpace(line), ":"), "", "", "")
		e := entry{tag: map[string]uint16{"user": 1, "group": 4, "mask": 0x10, "other": 0x20}[f[0]], id: math.MaxUint32}
		if f[1] != "" && e.tag <= 4 {
			e.tag, e.id = 2*e.tag, lookUp(f[0], cmp.Or(f[3], f[1]))
		}
		for bit, letter := range "xwr" {
			if strings.ContainsRune(f[2], letter) {
				e.rights |= 1 << bit
			}
		}
		if e.tag != 0 && e.id >= 0 {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.tag, b.tag), cmp.Compare(a.id, b.id)) })
	value = []byte{2, 0, 0, 0}
	for _, e := range entries {
		value = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(value, e.tag), e.rights)
		value = binary.LittleEndian.AppendUint32(value, uint32(e.id))
	}
	return value, len(entries)
}
