// Package apparmor writes the AppArmor profile that lets a program use user
// namespaces where the kernel restricts them, as Ubuntu's does since 24.04. The
// profile confines nothing. See apparmor.d(5).
package apparmor

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
)

// Profile allows user namespaces to the processes that run under it.
type Profile struct {
	// Name is also the name of its file. It is safe in a shell without quotes.
	Name    string
	program string
}

// Unattached is the profile for processes that are started under it by name, as by
// aa-exec or a container engine.
func Unattached() Profile { return Profile{Name: "sandbox-userns"} }

// For returns the profile that the kernel gives to the program at an absolute path.
// Loading a profile replaces any other of its name, so the name has a hash of the path.
func For(program string) Profile {
	base := strings.Map(func(r rune) rune {
		if r == '/' || !isPlain(r) {
			return '_'
		}
		return r
	}, path.Base(program))
	sum := sha256.Sum256([]byte(program))
	// The hash comes last, because AppArmor skips files with endings such as ".dpkg-old".
	return Profile{Name: fmt.Sprintf("sandbox-%.40s-%x", base, sum[:6]), program: program}
}

func isPlain(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("/._-", r)
}

// escape writes a path as a pattern that matches only that path. The result is
// printable ASCII without quotes, so it is also safe between a shell's single quotes.
func escape(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if isPlain(rune(c)) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, `\x%02x`, c)
		}
	}
	return b.String()
}

func (p Profile) header() string {
	if p.program == "" {
		return "profile " + p.Name + " flags=(unconfined)"
	}
	return "profile " + p.Name + ` "` + escape(p.program) + `" flags=(unconfined)`
}

// String is the text of the profile's file.
func (p Profile) String() string {
	return "# Save this in /etc/apparmor.d, and load that file with `apparmor_parser -r`.\n" +
		"abi <abi/4.0>,\n\n" + p.header() + " {\n  userns,\n}\n"
}

// Install is one shell line that writes the profile's file and loads it.
func (p Profile) Install() string {
	file := "/etc/apparmor.d/" + p.Name
	return `printf '%s\n' 'abi <abi/4.0>, ` + p.header() + " { userns, }' | sudo tee " + file + " && sudo apparmor_parser -r " + file
}
