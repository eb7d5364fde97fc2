package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A pin keeps a stored image for a directory whose files mean nothing without it: a lasting session
// or a saved checkpoint. It is a symlink, named after that directory, whose text is the image's
// name in images/, a colon and the directory's path.
const pinsName = "pins"

// Pin keeps a prune from removing the image for as long as dir has any files. It replaces an
// earlier pin for dir, and does nothing for an image that is not in a store.
func (im Image) Pin(dir string) error {
	images, sum := filepath.Split(im.path)
	if filepath.Base(images) != "images" || !isSum(sum) {
		return nil
	}
	s := &Store{dir: filepath.Dir(filepath.Clean(images))}
	if _, err := os.Stat(s.path("version")); err != nil || !isOwnDir(s.dir) {
		return nil //nolint:nilerr // it is not a store, or not one that this user prunes
	}
	pin, text := s.path(pinsName, sumOf(dir)), sum+":"+dir
	if has, _ := os.Readlink(pin); has == text {
		return nil
	}
	if err := os.MkdirAll(s.path(pinsName), 0o700); err != nil {
		return err
	}
	draft := s.path(pinsName, randomSum()) // which is a pin too, if this process dies
	if err := os.Symlink(text, draft); err != nil {
		return err
	}
	return os.Rename(draft, pin)
}

// pins returns the directories of the images that are pinned, and the pins that have lapsed.
func (s *Store) pins() (pinned map[string]bool, lapsed []string) {
	pinned = map[string]bool{}
	for _, pin := range s.sums(pinsName) {
		text, _ := os.Readlink(pin)
		sum, dir, _ := strings.Cut(text, ":")
		if entries, err := os.ReadDir(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
			lapsed = append(lapsed, pin)
		} else {
			pinned[s.path("images", sum)] = true
		}
	}
	return pinned, lapsed
}

// removeUnpinned is removeIdle for an image.
func (s *Store) removeUnpinned(dir string) (bool, error) {
	return removeIdle(dir, func() bool {
		pinned, _ := s.pins()
		return pinned[dir]
	})
}
