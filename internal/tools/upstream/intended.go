package main

import "regexp"

// intended lists the differences that follow from the design. Each cause is a row
// of docs/compatibility.md.
var intended = []struct{ cause, suite, tests string }{
	{"No new namespaces", "go/syscall", `^Test(AmbientCapsUserns|CloneNEWUSERAndRemap|EmptyCredGroupsDisableSetgroups|PidFDWithUserNS|UnshareUidGidMapping)(/|$)`},
	{"No clone3", "go/syscall", `^TestPidFDClone3$`},
	{"Only common protocols", "go/net", `^TestMultiPathTCP$`},
	{"Only common protocols", "python/test_socket", `UDPLITE|SCTP`},
	{"Other users do not exist", "python/test_subprocess", `\.test_(user|group)$`},
	{"Other users do not exist", "python/test_os", `\.test_chown_without_permission$`},
}

// intendedFor returns the cause of an intended difference, or "" if the difference
// is not intended.
func intendedFor(suite, test string) string {
	for _, row := range intended {
		if row.suite == suite && regexp.MustCompile(row.tests).MatchString(test) {
			return row.cause
		}
	}
	return ""
}
