package main

import "testing"

func TestMissingCredentialsAreExplained(t *testing.T) {
	u := userWith(t)
	u.write(u.home+"/.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=hunter2\n")
	const fails = "echo npm error code E401 >&2; exit 1"
	u.run("true").want(0).silent()
	u.run("--explain", "-c", fails).want(1, "npm.test may answer 401")
	for text, want := range map[string]bool{"npm error code E401": true, "reading https://a.test/: 401 Unauthorized": true, "main.go:401: no": false} {
		if got := (&tail{data: []byte(text)}).looksUnauthorized(); got != want {
			t.Errorf("%q gets the hint: %v", text, got)
		}
	}
}
