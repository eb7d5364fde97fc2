package main

import "testing"

func TestProcessSubstitutionIsExplained(t *testing.T) {
	u := newUser(t)
	u.run("cat", "/dev/fd/63").want(1, "/dev/fd/63 stays outside")
	u.run("-c", "cat <(echo inside) /dev/fd/0").want(0).prints("inside\n").silent()
}

func TestJavaOptionsJoinTheTrustStore(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "JAVA_TOOL_OPTIONS=-Xmx99m", "KEY=a-dummy-secret")
	u.run("--secret", "KEY@api.test", "-c", `echo "${JAVA_TOOL_OPTIONS%%=*}"`).want(0).prints("-Xmx99m -Djavax.net.ssl.trustStore\n")
}
