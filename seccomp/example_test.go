package seccomp_test

import (
	"fmt"

	"github.com/sandbox/sandbox/seccomp"
)

func ExampleProfile_Allow() {
	// For a debugger. Pass the profile to sandbox.WithSeccomp.
	profile := seccomp.Default().Allow("ptrace", "process_vm_readv")
	fmt.Println(profile)
	// Output: default allowlist +ptrace +process_vm_readv
}

func ExampleDocker() {
	fmt.Println(seccomp.Docker().Deny("ptrace"))
	// Output: Docker's default profile -ptrace
}

func ExampleParse() {
	profile, err := seccomp.Parse([]byte(`{
		"defaultAction": "SCMP_ACT_ALLOW",
		"syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13}]
	}`))
	fmt.Println(profile, err)

	_, err = seccomp.Parse([]byte(`{"defaultActon": "SCMP_ACT_ERRNO"}`))
	fmt.Println(err)
	// Output:
	// custom profile <nil>
	// seccomp: profile: line 1: unknown key "defaultActon"
}
