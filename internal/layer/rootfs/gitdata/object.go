package gitdata

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Kind is an object's type, with the number that packs give it.
type Kind uint8

// The kinds of object.
const (
	Commit Kind = iota + 1
	Tree
	Blob
	Tag
)

var kindNames = [...]string{"nothing", "commit", "tree", "blob", "tag"}

func (k Kind) String() string { return kindNames[k] }

// kindNamed returns 0 for an unknown name.
func kindNamed(name string) Kind { return Kind(max(0, slices.Index(kindNames[:], name))) }

// ID is the bytes of an object's hash. It prints as hexadecimal.
type ID string

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// IsZero reports whether id is the one by which git says "no object".
func (id ID) IsZero() bool { return strings.Trim(string(id), "\x00") == "" }

// ParseID decodes an id as git writes it: whole, and in lower case.
func (f Format) ParseID(text string) (ID, bool) {
	raw, err := hex.DecodeString(text)
	return ID(raw), err == nil && len(raw) == int(f) && text == strings.ToLower(text)
}

// Object is an inflated object.
type Object struct {
	Kind    Kind
	Content []byte
}

// Header is what precedes the content in a loose object, and in what is hashed.
func (o Object) Header() []byte { return fmt.Appendf(nil, "%s %d\x00", o.Kind, len(o.Content)) }

// IDOf hashes an object.
func (f Format) IDOf(o Object) ID {
	h := f.newHash()
	h.Write(o.Header())
	h.Write(o.Content)
	return ID(h.Sum(nil))
}

// The modes of entries in trees and in the index.
const (
	ModeTree      = 0o040000
	ModeFile      = 0o100644
	ModeProgram   = 0o100755
	ModeSymlink   = 0o120000
	ModeSubmodule = 0o160000
)

var treeModes = map[string]uint32{
	"40000": ModeTree, "100644": ModeFile, "100755": ModeProgram, "120000": ModeSymlink, "160000": ModeSubmodule,
	// Old programs wrote these, and git fsck only warns of them.
	"040000": ModeTree, "100664": ModeFile,
}

// TreeEntry is one file or directory of a tree.
type TreeEntry struct {
	Name string
	Mode uint32
	ID   ID
}

// ParseTree returns a tree's entries. They must be in git's order, and have distinct names.
func (f Format) ParseTree(content []byte) (entries []TreeEntry, err error) {
	seen, last := map[string]bool{}, ""
	for rest := string(content); rest != ""; {
		mode, after, _ := strings.Cut(rest, " ")
		name, after, _ := strings.Cut(after, "\x00")
		if len(after) < int(f) || treeModes[mode] == 0 {
			return nil, errors.New("an entry is malformed")
		}
		e := TreeEntry{name, treeModes[mode], ID(after[:f])}
		key := name
		if e.Mode == ModeTree {
			key += "/"
		}
		if key <= last || seen[name] {
			return nil, fmt.Errorf("%.100q is out of order, or there twice", name)
		}
		entries, rest = append(entries, e), after[f:]
		seen[name], last = true, key
	}
	return entries, nil
}

// CommitLinks returns the tree and the parents of a commit.
func (f Format) CommitLinks(content []byte) (tree ID, parents []ID, err error) {
	tree, content, ok := f.cutID(content, "tree ")
	for ok && bytes.HasPrefix(content, []byte("parent ")) {
		var parent ID
		parent, content, ok = f.cutID(content, "parent ")
		parents = append(parents, parent)
	}
	if !ok {
		return "", nil, errors.New("its tree or a parent is malformed")
	}
	return tree, parents, nil
}

// TagLink returns what a tag names.
func (f Format) TagLink(content []byte) (ID, Kind, error) {
	id, content, ok := f.cutID(content, "object ")
	line, _, _ := bytes.Cut(content, []byte("\n"))
	kind := kindNamed(strings.TrimPrefix(string(line), "type "))
	if !ok || kind == 0 {
		return "", 0, errors.New("its target is malformed")
	}
	return id, kind, nil
}

func (f Format) cutID(content []byte, prefix string) (id ID, rest []byte, ok bool) {
	line, rest, _ := bytes.Cut(content, []byte("\n"))
	text, found := strings.CutPrefix(string(line), prefix)
	id, ok = f.ParseID(text)
	return id, rest, found && ok
}

// ValidIdentity reports whether git fsck accepts a name, an address, a time and a zone, as in
// "A <a@example.test> 1 +0000".
//
// Commands choose how long the text is, and a regular expression would take minutes over
// what a landing may hold.
func ValidIdentity(text string) bool {
	name, rest, _ := strings.Cut(text, "<")
	address, rest, _ := strings.Cut(rest, "> ")
	seconds, zone, _ := strings.Cut(rest, " ")
	digits := func(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
	return strings.HasSuffix(name, " ") && !strings.ContainsAny(name, ">\n\x00") && !strings.ContainsAny(address, "<>\n\x00") &&
		len(seconds) <= 18 && digits(seconds) && (seconds == "0" || seconds[0] != '0') &&
		len(zone) == len("+0000") && (zone[0] == '+' || zone[0] == '-') && digits(zone[1:])
}

// WellFormed reports whether a commit or a tag has the header lines that git fsck asks for.
// CommitLinks and TagLink check the values of those that name objects.
func (o Object) WellFormed() bool {
	header, message, ended := bytes.Cut(o.Content, []byte("\n\n"))
	if !ended {
		header, ended = bytes.CutSuffix(header, []byte("\n"))
	}
	if !ended || bytes.IndexByte(header, 0) >= 0 {
		return false
	}
	var value []byte
	// next takes the next line if it has this key, and sets value.
	next := func(key string) bool {
		rest, found := bytes.CutPrefix(header, []byte(key))
		if found {
			value, header, _ = bytes.Cut(rest, []byte("\n"))
		}
		return found
	}
	person := func(key string) bool { return next(key) && ValidIdentity(string(value)) }
	if o.Kind == Tag {
		return next("object ") && next("type ") && next("tag ") && len(value) > 0 && (len(header) == 0 || person("tagger "))
	}
	hasTree := next("tree ")
	for bytes.HasPrefix(header, []byte("parent ")) {
		next("parent ")
	}
	return hasTree && person("author ") && person("committer ") && bytes.IndexByte(message, 0) < 0
}
