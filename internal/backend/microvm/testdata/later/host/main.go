// Command host is the next protocol version's backend. It runs a command in a
// bundle's guest with and without that version's settings. See ../build.sh.
//
//	host BUNDLE CACHE
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm"
	"github.com/sandbox/sandbox/internal/spec"
)

func main() {
	fmt.Println("unset:", run(spec.Spec{}))
	fmt.Println("spec:", run(spec.Spec{Later: []string{"set"}}))
	fmt.Println("grant:", run(spec.Spec{Grants: []spec.Grant{{Path: "/etc/passwd", Access: spec.ReadOnly, Later: true}}}))
}

func run(s spec.Spec) error {
	ctx := context.Background()
	machine := firecracker.Config{Bundle: os.Args[1], CacheDir: os.Args[2], VCPUs: 1, Memory: 512 << 20, Timeout: 2 * time.Minute}
	b, err := microvm.New(ctx, backend.Config{Spec: s}, machine)
	if err != nil {
		return fmt.Errorf("new: %w", err)
	}
	defer b.Close()
	session, err := b.Open(ctx, backend.RequestFor(&s, false))
	if err != nil {
		return err
	}
	defer session.Close()
	p, err := session.Start(ctx, backend.Command{Args: []string{"echo", "ran"}, Stdout: os.Stdout})
	if err != nil {
		return err
	}
	_, err = p.Wait()
	return err
}
