package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/sandbox/sandbox/internal/sys/apparmor"
)

// printProfile prints the AppArmor profile that lets this very binary use user namespaces.
func printProfile() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("--apparmor-profile: %s has no AppArmor", runtime.GOOS)
	}
	// On Linux this is the path by which the kernel attaches a profile, free of symlinks.
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("--apparmor-profile: find this program: %w", err)
	}
	if loose := apparmor.Replaceable(program); loose != "" {
		say("users other than root can write to %s, and any program at %s gets this profile; install it where only root can write, such as /usr/local/bin",
			shellWord(loose), shellWord(program))
	}
	_, err = fmt.Fprint(ownStdout, apparmor.For(program))
	return err
}
