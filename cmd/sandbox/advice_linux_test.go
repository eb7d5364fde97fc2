package main

import "testing"

func TestSuggestedFlagKeepsTheOperatorsProfile(t *testing.T) {
	u := userWith(t)
	u.write("p.toml", "version = 1\nfrom_env = true\n")
	u.write("p.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
		{"names": ["mkdir", "mkdirat", "symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}]}`)
	const run = `SANDBOX_SECCOMP_PROFILE=p.json "$0" run --policy p.toml `
	u.shell(run+"ln -s a b").want(1, "--allow-syscall symlinkat")
	u.shell(run + "--allow-syscall symlinkat ln -s a b").want(0)
	u.shell(run+"--allow-syscall symlinkat mkdir d").want(1, "denied syscall mkdir")
}

func TestLastSyscallFlagWins(t *testing.T) {
	u := userWith(t)
	u.run("--allow-syscall", "symlinkat", "--deny-syscall", "symlinkat", "ln", "-s", "a", "b").want(1, "denied syscall")
	u.run("--deny-syscall", "symlinkat", "--allow-syscall", "symlinkat", "ln", "-s", "a", "b").want(0)
}

func TestLastFlagForAKindOfSocketWins(t *testing.T) {
	u := userWith(t)
	for flags, status := range map[string]int{
		"--allow-syscall socket --deny-syscall socket:alg": 1, "--allow-syscall socket:alg --deny-syscall socket": 1,
		"--deny-syscall socket --allow-syscall socket:alg": 0, "--allow-syscall socket --deny-syscall socket:can": 0,
	} {
		u.shell(`"$0" run --ro "$0" `+flags+` -c "$1"`, inside("socket", "alg")).want(status)
	}
}
