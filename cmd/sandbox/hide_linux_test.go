package main

import "testing"

func TestHidePatterns(t *testing.T) {
	u := userWith(t)
	u.dir += "/work[1]{a,b"
	for _, name := range []string{"a.key", "b.key", "c.pem", "sub/d.key", "x,y"} {
		u.write(name, name+" ")
	}
	u.write("p.toml", "version = 1\n[files]\nhidden = [\"*.key\"]\n")
	u.write("q.toml", "version = 1\n[files]\nhidden = [\"./*.key\", \"s*/*.{key,crt}\"]\n")
	const read = `cat a.key b.key c.pem sub/d.key x,y`
	for flag, visible := range map[string]string{
		"--hide=*.key":             "c.pem x,y ",
		"--hide=a.key,b.key":       "c.pem sub/d.key x,y ",
		"--hide=./*.{key,pem},x?y": "sub/d.key ",
		"--hide=x,y":               "a.key b.key c.pem sub/d.key ",
		"--policy=p.toml":          "c.pem x,y ",
		"--policy=q.toml":          "c.pem x,y ",
	} {
		u.run(flag, "-c", read).want(0).prints(visible).silent()
	}
	u.run("--hide", "[a.key", "-c", read).want(exitFailed, "--hide", "[a.key", "pattern").prints("")
}

func TestHiddenPathThatMatchesNothingIsAWarning(t *testing.T) {
	u := userWith(t)
	u.run("--hide", "*.key", "--hide", "typo", "-c", `true`).want(0, "*.key matches nothing", "/typo matches nothing")
	u.run("--hide", "*.key", "--quiet", "-c", `true`).want(0).silent()
}

// A command can make such a file, so its effect on the next run is said.
func TestFileNamedLikeAPatternWinsAloud(t *testing.T) {
	for _, name := range []string{"*.key", "a.key,b.key"} {
		u := userWith(t)
		u.write(name, "hunter2")
		u.write("a.key", "a")
		u.run("--hide", name, "-c", `cat ./*`).want(0, "a.key stays visible").prints("a")
	}
}

func TestPatternHidesThePolicyFileItself(t *testing.T) {
	u := userWith(t)
	u.write("conf/p.toml", "version = 1\n[files]\nhidden = [\"*.toml\"]\n")
	u.run("--policy=conf/p.toml", "-c", `cat conf/p.toml && ! echo 2>/dev/null >conf/p.toml`).want(0).prints("").silent()
}

func TestCommaInADirectoryName(t *testing.T) {
	u := userWith(t)
	u.write("a,b/c.key", "hunter2")
	u.write("d", "hunter2")
	u.run("--hide", u.dir+"/a,b/*.key, d", "-c", `cat a,b/c.key d`).want(0).prints("").silent()
	u.run("--hide", "d,", "true").want(exitFailed, "empty item")
}
