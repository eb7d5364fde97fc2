package shellstate

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// MaxSize bounds a report, and the file.
const MaxSize = 8 << 20

const header = "# The state of the sandbox's shell tool, format 1. Remove this file to reset it.\n"

// Changes holds, by key, the code for each part of the state that a command changed. Empty
// code drops the part from the file.
type Changes map[string]string

// LeaveDirectory is the change that takes the shell back to the sandbox's working directory.
func LeaveDirectory() Changes { return Changes{keyDirectory: ""} }

// Since returns what has changed since an earlier state.
func (s *State) Since(before *State) Changes {
	changes := Changes{}
	for key, code := range s.entries {
		if code != before.entries[key] {
			changes[key] = code
		}
	}
	for key := range before.entries {
		if _, kept := s.entries[key]; !kept {
			changes[key] = removal(key)
		}
	}
	return changes
}

func removal(key string) string {
	if name, ok := strings.CutPrefix(key, keyVariable); ok {
		return "unset -v " + name
	}
	if name, ok := strings.CutPrefix(key, keyOption); ok {
		return "shopt -u " + quote(name)
	}
	return ""
}

// Places are the directories whose paths a state may hold. Without namespaces each fork of a
// session has its own, so the file records them, and [Update] replaces the old by the new.
type Places []string

const keyPlace = "0:place:"

func (p Places) entries() Changes {
	entries := Changes{}
	for i, dir := range p {
		entries[keyPlace+strconv.Itoa(i)] = "# " + strconv.Quote(dir)
	}
	return entries
}

// moves lists each place that the file's entries record differently, followed by the present one.
func (p Places) moves(entries Changes) (pairs []string) {
	for i, dir := range p {
		old, err := strconv.Unquote(strings.TrimPrefix(entries[keyPlace+strconv.Itoa(i)], "# "))
		if err == nil && old != dir && len(old) > 1 {
			pairs = append(pairs, old, dir)
		}
	}
	return pairs
}

// HaveMoved reports whether a file was written at other places.
func (p Places) HaveMoved(file []byte) bool { return len(p.moves(parseFile(string(file)))) > 0 }

// Update returns the file's new content. It keeps the old content's other entries, up to the
// first that is damaged.
func Update(old []byte, places Places, changes Changes) ([]byte, error) {
	entries := parseFile(string(old))
	move := strings.NewReplacer(places.moves(entries)...)
	for key, code := range entries {
		entries[key] = move.Replace(code)
	}
	maps.Copy(entries, places.entries())
	maps.Copy(entries, changes)
	content := []byte(header)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if code := entries[key]; code != "" {
			content = fmt.Appendf(content, "# %q %d\n%s\n", key, len(code), code)
		}
	}
	if len(content) > MaxSize {
		return nil, fmt.Errorf("its variables and functions take over %d MiB", MaxSize>>20)
	}
	return fmt.Appendf(content, "__sandbox_id=%x\n", sha256.Sum256(content)), nil
}

func parseFile(content string) Changes {
	entries := Changes{}
	rest, ok := strings.CutPrefix(content, header)
	for ok {
		var line, key string
		var size int
		line, rest, _ = strings.Cut(rest, "\n")
		_, err := fmt.Sscanf(line, "# %q %d", &key, &size)
		if ok = err == nil && size >= 0 && size < len(rest) && rest[size] == '\n'; ok {
			entries[key], rest = rest[:size], rest[size+1:]
		}
	}
	return entries
}
