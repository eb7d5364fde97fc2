// Command sandbox-guest is the init process of a sandbox's microVM. Build it
// with CGO_ENABLED=0, and give it to `sandbox vm build`.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/sandbox/sandbox/internal/backend/microvm/guest"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/spec"
)

func main() {
	// Refuse to run anywhere but in a microVM. A container's first process is PID 1
	// too, but unlike a freshly booted guest it has /proc mounted.
	if _, err := os.Stat("/proc/self"); runtime.GOOS != "linux" || os.Getpid() != 1 || err == nil {
		fmt.Fprintf(os.Stderr, "sandbox-guest (protocol %d) runs only as a microVM's init; put it in one with `sandbox vm build`\n", proto.Version)
		os.Exit(2)
	}
	spec.SetAudience(spec.Either)
	fmt.Fprintln(os.Stderr, "sandbox-guest:", guest.Init())
	guest.Halt()
}
