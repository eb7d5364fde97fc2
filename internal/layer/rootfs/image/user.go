package image

import (
	"fmt"
	"math"
	"slices"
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
// specification says. The empty string is root.
func lookupUser(spec, passwd, group string) (User, error) {
	userPart, groupPart, _ := strings.Cut(spec, ":")
	if userPart == "" {
		userPart = "0"
	}
	uid, numeric := parseID(userPart)
	u := User{UID: uid, Home: "/"}
	accounts := ids.Accounts([]byte(passwd))
	i := slices.IndexFunc(accounts, func(a ids.Account) bool {
		return numeric && a.UID == uid || !numeric && a.Name == userPart
	})
	switch {
	case i >= 0:
		u.Name, u.UID, u.GID = accounts[i].Name, accounts[i].UID, accounts[i].GID
		if strings.HasPrefix(accounts[i].Home, "/") {
			u.Home = accounts[i].Home
		}
	case userPart == "root":
		u.Name = userPart
	case !numeric:
		return User{}, fmt.Errorf("user %q is not in the image's /etc/passwd", userPart)
	}

	gid, found := parseID(groupPart)
	for line := range strings.Lines(group) {
		f := strings.Split(strings.TrimSpace(line), ":")
		if len(f) < 4 {
			continue
		}
		id, ok := parseID(f[2])
		switch {
		case !ok:
		case groupPart == "":
			if u.Name != "" && slices.Contains(strings.Split(f[3], ","), u.Name) && !slices.Contains(u.Groups, id) {
				u.Groups = append(u.Groups, id)
			}
		case !found && f[0] == groupPart:
			gid, found = id, true
		}
	}
	if found || groupPart == "root" {
		u.GID = gid
	} else if groupPart != "" {
		return User{}, fmt.Errorf("group %q is not in the image's /etc/group", groupPart)
	}
	if u.UID == math.MaxUint32 || u.GID == math.MaxUint32 {
		return User{}, fmt.Errorf("user %q has an id that Linux reserves", spec)
	}
	return u, nil
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	if err != nil {
		return 0, false
	}
	return uint32(id), true
}
