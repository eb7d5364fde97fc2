package image

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

const (
	paxPrefix = "SCHILY.xattr."
	aclPrefix = "system.posix_acl_"
	capsAttr  = "security.capability"
)

// A PAX key cannot hold "=", so GNU tar escapes it.
func escapeKey(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(name, "%", "%25"), "=", "%3D")
}

func unescapeKey(key string) string {
	return strings.ReplaceAll(strings.ReplaceAll(key, "%3D", "="), "%25", "%")
}

func toPAX(xattrs []owner.Xattr) (records map[string]string) {
	for _, x := range xattrs {
		if records == nil {
			records = map[string]string{}
		}
		records[paxPrefix+escapeKey(x.Name)] = string(x.Value)
	}
	return records
}

// xattrsOf returns the attributes that an image keeps: those that a command could set. The host's
// kernel would act on others, such as an overlay's or a security module's.
func xattrsOf(h *tar.Header) (xattrs []owner.Xattr) {
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, paxPrefix)
		name = unescapeKey(name)
		switch {
		case ok && name == capsAttr:
			xattrs = append(xattrs, owner.Xattr{Name: name, Value: plainCaps([]byte(value))})
		case ok && owner.Settable(name):
			xattrs = append(xattrs, owner.Xattr{Name: name, Value: []byte(value)})
		}
	}
	return sortXattrs(xattrs)
}

func sortXattrs(xattrs []owner.Xattr) []owner.Xattr {
	slices.SortFunc(xattrs, func(a, b owner.Xattr) int { return strings.Compare(a.Name, b.Name) })
	return xattrs
}

// Revision 3 of a file's capabilities is revision 2 with the id of a user namespace's root
// after it. See "Namespaced file capabilities" in capabilities(7).
const (
	capsRevisionAt = 3
	plainCapsSize  = 20
)

func plainCaps(value []byte) []byte {
	if len(value) != plainCapsSize+4 {
		return value
	}
	value = slices.Clone(value[:plainCapsSize])
	value[capsRevisionAt] = 2
	return value
}

func capsFor(root uint32, plain []byte) []byte {
	if len(plain) != plainCapsSize || root == 0 {
		return plain
	}
	value := binary.LittleEndian.AppendUint32(slices.Clone(plain), root)
	value[capsRevisionAt] = 3
	return value
}

// mapACL returns an ACL with the ids of its named users and groups translated, less the entries
// that translate refuses. The layout is in the kernel's uapi/linux/posix_acl_xattr.h.
func mapACL(value []byte, translate func(id uint32, group bool) (uint32, bool)) []byte {
	const header, entrySize, namedUser, namedGroup = 4, 8, 2, 8
	if len(value)%entrySize != header {
		return value // for the kernel to refuse
	}
	mapped := slices.Clone(value[:header])
	for entry := range slices.Chunk(value[header:], entrySize) {
		tag, id, keep := binary.LittleEndian.Uint16(entry), binary.LittleEndian.Uint32(entry[4:]), true
		if tag == namedUser || tag == namedGroup {
			id, keep = translate(id, tag == namedGroup)
		}
		if keep {
			mapped = binary.LittleEndian.AppendUint32(append(mapped, entry[:4]...), id)
		}
	}
	return mapped
}

func isACL(x owner.Xattr) bool { return strings.HasPrefix(x.Name, aclPrefix) }

// readXattrs returns an open file's attributes with the image's ids. m maps those to the
// ids on disk, unless it is the zero Map.
func readXattrs(agent *owner.Agent, fd int, m ids.Map) ([]owner.Xattr, error) {
	if size, err := unix.Flistxattr(fd, nil); size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	xattrs, err := agent.Xattrs(fd)
	for i, x := range xattrs {
		if isACL(x) {
			xattrs[i].Value = mapACL(x.Value, func(id uint32, group bool) (uint32, bool) {
				return uint32(inside(rangesOf(m, group), id, int(id))), true
			})
		}
	}
	caps := make([]byte, plainCapsSize+4)
	size, errCaps := unix.Fgetxattr(fd, capsAttr, caps)
	root, _ := m.UIDs.ToHost(0)
	// The capabilities of a nested namespace's root must not become the image's.
	if errCaps == nil && (size == plainCapsSize || binary.LittleEndian.Uint32(caps[plainCapsSize:]) == root) {
		xattrs = append(xattrs, owner.Xattr{Name: capsAttr, Value: plainCaps(caps[:size])})
	}
	return xattrs, err
}

func rangesOf(m ids.Map, group bool) ids.Ranges {
	if group {
		return m.GIDs
	}
	return m.UIDs
}

// aclOnDisk translates the ids in an ACL of a file that o owns. An overlay cannot copy up a
// file whose ACL names an id that the sandbox lacks, so those entries stay only in the index.
func aclOnDisk(m ids.Map, o ownerIDs, value []byte) []byte {
	return mapACL(value, func(id uint32, group bool) (uint32, bool) {
		switch m.Kind {
		case ids.Shifted:
			return id, true
		case ids.Single:
			return rangesOf(m, group)[0].Host, id == 0 || !group && id == o.uid || group && id == o.gid
		}
		return rangesOf(m, group).ToHost(id)
	})
}

// setXattrs sets a file's attributes, except its capabilities, while it is still the caller's.
func (s *sealer) setXattrs(dir int, r *record) error {
	fd, err := s.agent.Open(dir, r.name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// The access ACL sorts first and so is set last, because it can take write permission away.
	for _, x := range slices.Backward(r.xattrs) {
		if isACL(x) {
			x.Value = aclOnDisk(s.m, r.ownerIDs, x.Value)
		}
		if x.Name == capsAttr {
			continue
		}
		// The index still has what the file system cannot hold.
		if err := unix.Fsetxattr(fd, x.Name, x.Value, 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set the attribute %.100q of %q: %w", x.Name, r.name, err)
		}
	}
	return nil
}

// setCaps has to follow the change of owner, which clears a file's capabilities.
func (s *sealer) setCaps(dir int, r *record) error {
	i := slices.IndexFunc(r.xattrs, func(x owner.Xattr) bool { return x.Name == capsAttr })
	if i < 0 || r.kind() != unix.S_IFREG {
		return nil
	}
	fd, err := s.agent.Open(dir, r.name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	root := onDisk(s.m, ownerIDs{}).uid
	rootInside, _ := s.m.UIDs.ToInside(root)
	err = s.agent.SetXattr(fd, capsAttr, capsFor(root, r.xattrs[i].Value), capsFor(rootInside, r.xattrs[i].Value))
	// A caller who may set none, as in a container without CAP_SETFCAP, can still use the image.
	if err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("set the capabilities of %q: %w", r.name, err)
	}
	return nil
}
