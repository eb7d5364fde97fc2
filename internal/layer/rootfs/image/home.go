package image

import "strings"

// Home returns the home directory that passwd gives to USER[:GROUP].
func Home(user, passwd string) (string, error) {
	name, _, _ := strings.Cut(user, ":")
	u, err := lookupUser(name, passwd, "")
	return u.Home, err
}
