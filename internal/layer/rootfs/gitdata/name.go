package gitdata

import (
	"slices"
	"strings"
)

// MeansGit reports whether one component of a path is ".git", or a spelling that NTFS or
// HFS+ treats as ".git". Git refuses those on every system, and a workspace may be shared
// from such a disk.
func MeansGit(name string) bool { return means(name, ".git", "git~1") }

// MeansGitmodules is like MeansGit, for ".gitmodules".
func MeansGitmodules(name string) bool {
	return means(name, ".gitmodules", "gitmod~1", "gitmod~2", "gitmod~3", "gitmod~4") || isShortName(name, "gi7eba")
}

// MeansGitattributes is like MeansGit, for ".gitattributes".
func MeansGitattributes(name string) bool {
	return means(name, ".gitattributes", "gitatt~1", "gitatt~2", "gitatt~3", "gitatt~4") || isShortName(name, "gi7d29")
}

// isShortName reports whether name is one that NTFS falls back on: the start of a hashed
// prefix, a tilde and a number, in eight characters.
func isShortName(name, prefix string) bool {
	name, _, _ = strings.Cut(name, ":")
	name = strings.TrimRight(name, ". ")
	start, number, _ := strings.Cut(name, "~")
	return len(name) == 8 && strings.HasPrefix(prefix, strings.ToLower(start)) &&
		number != "" && number[0] != '0' && strings.Trim(number, "0123456789") == ""
}

func means(name string, spellings ...string) bool {
	for part := range strings.SplitSeq(name, `\`) {
		part, _, _ = strings.Cut(part, ":")
		part = strings.Map(func(r rune) rune {
			if r >= 0x200c && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x206a && r <= 0x206f || r == 0xfeff {
				return -1
			}
			return r
		}, strings.TrimRight(part, ". "))
		if slices.ContainsFunc(spellings, func(s string) bool { return strings.EqualFold(part, s) }) {
			return true
		}
	}
	return false
}

// SafeName reports whether git may check a file out under this name, which is one
// component of a path.
func SafeName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/") && !MeansGit(name)
}

// ValidRef reports whether name is a ref beneath refs/, by the rules of
// git-check-ref-format(1).
func ValidRef(name string) bool {
	forbidden := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }
	if !strings.HasPrefix(name, "refs/") || strings.HasSuffix(name, ".") || strings.ContainsFunc(name, forbidden) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}
