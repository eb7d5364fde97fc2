package main

import "regexp"

// The names of the set-ups.
const (
	withNamespaces    = "default"
	withoutNamespaces = "no-namespaces"
	both              = ""
)

// maxIntended bounds the tests that may differ in one set-up, whatever their causes.
const maxIntended = 25

// intended lists the differences that follow from the design. Each cause is a row
// of docs/compatibility.md.
var intended = []struct{ setUp, cause, suite, tests string }{
	{both, "No new namespaces", "go/syscall", `^Test(AmbientCapsUserns|CloneNEWUSERAndRemap|EmptyCredGroupsDisableSetgroups|PidFDWithUserNS|UnshareUidGidMapping)(/|$)`},
	{both, "No clone3", "go/syscall", `^TestPidFDClone3$`},
	{both, "Only common protocols", "go/net", `^TestMultiPathTCP$`},
	{both, "Only common protocols", "python/test_socket", `UDPLITE|SCTP`},
	{withNamespaces, "Other users do not exist", "python/test_subprocess", `\.test_(user|group)$`},
	{withNamespaces, "Other users do not exist", "python/test_os", `\.test_chown_without_permission$`},
	{withoutNamespaces, "The root directory cannot be opened", "go/os", `^TestChdirAndGetwd$`},
	{withoutNamespaces, "The root directory cannot be opened", "go/path/filepath", `^TestEvalSymlinks$`},
	{withoutNamespaces, "The root directory cannot be opened", "python/test_os", `\.Pep383Tests\.test_listdir$`},
	{withoutNamespaces, "The broker sends the credentials", "go/syscall", `^TestSCMCredentials$`},
}

// intendedFor returns the cause of an intended difference, or "" if the difference
// is not intended.
func intendedFor(setUp, suite, test string) string {
	for _, row := range intended {
		if (row.setUp == both || row.setUp == setUp) && row.suite == suite && regexp.MustCompile(row.tests).MatchString(test) {
			return row.cause
		}
	}
	return ""
}
