package image

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// User is an account of an image.
type User struct {
	Name     string // empty when the image's passwd does not list UID
	UID, GID uint32
	Groups   []uint32 // supplementary
	Home     string   // "/" when passwd names none
}

// lookupUser resolves USER[:GROUP], each a name or a number, as the OCI image
// specification says. The empty string means root, and the name "root" works
// even in an image that has no passwd or group file.
func lookupUser(userAndGroup, passwd, group string) (User, error) {
	db := ids.Database{Passwd: []byte(passwd), Group: []byte(group)}
	userPart, groupPart, _ := strings.Cut(userAndGroup, ":")
	u, err := findAccount(db, cmp.Or(userPart, "0"))
	if err != nil {
		return User{}, err
	}
	if groupPart != "" {
		gid, found := parseID(groupPart)
		if !found {
			gid, found = db.GroupID(groupPart)
		}
		if !found && groupPart != "root" {
			return User{}, fmt.Errorf("group %q is not in the image's /etc/group", groupPart)
		}
		u.GID = gid
	} else if u.Name != "" {
		u.Groups = db.GroupsOf(u.Name)
	}
	if u.UID == math.MaxUint32 || u.GID == math.MaxUint32 {
		return User{}, fmt.Errorf("user %q has an id that Linux reserves", userAndGroup)
	}
	return u, nil
}

// findAccount resolves a user's name or number. An unlisted number gets group 0.
func findAccount(db ids.Database, user string) (User, error) {
	var account ids.Account
	var listed bool
	uid, numeric := parseID(user)
	if numeric {
		account, listed = db.ByUID(uid)
	} else {
		account, listed = db.ByName(user)
	}
	switch {
	case listed:
		u := User{Name: account.Name, UID: account.UID, GID: account.GID, Home: "/"}
		if strings.HasPrefix(account.Home, "/") {
			u.Home = account.Home
		}
		return u, nil
	case numeric:
		return User{UID: uid, Home: "/"}, nil
	case user == "root":
		return User{Name: user, Home: "/"}, nil
	}
	return User{}, fmt.Errorf("user %q is not in the image's /etc/passwd", user)
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	if err != nil {
		return 0, false
	}
	return uint32(id), true
}

// LookUpUser resolves USER[:GROUP] against the contents of a passwd and a group file.
func LookUpUser(userAndGroup, passwd, group string) (User, error) {
	return lookupUser(userAndGroup, passwd, group)
}
