// Quickstart runs a script in a sandbox, and prints which layers were enforced.
//
//	go run ./examples/quickstart
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
)

const script = `
try() { if (eval "$2") >/dev/null 2>&1; then echo "allowed  $1"; else echo "refused  $1"; fi; }

try "write to a private home"    'echo hello > ~/note'
try "list the host's /var/log"   'ls /var/log'
try "signal the calling program" 'kill -0 $CALLER'
try "make a user namespace"      'unshare --user true'
`

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	sb, err := sandbox.New(
		sandbox.WithCgroup(cgroup.Limits{Memory: 256 << 20, PIDs: 64}),
		sandbox.WithTimeout(time.Minute),
		sandbox.WithEnv(fmt.Sprint("CALLER=", os.Getpid())),
		// Without this line, a layer that the host lacks is an error.
		sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp, sandbox.Cgroup),
	)
	if err != nil {
		return err
	}
	defer sb.Close()

	res, err := sb.Run(ctx, sandbox.Shell(script))
	if err != nil {
		return err
	}
	fmt.Printf("%s\nLayers that held: %v\n", res.Stdout, res.Layers)
	for _, l := range sb.Report().Layers {
		if l.Cause != "" {
			fmt.Printf("Left out: %s, because %s; %s\n", l.Layer, l.Cause, l.Remedy)
		}
	}
	return res.Err()
}
