// Command client is the next protocol version's end of a connection. It opens a
// session in the guest at a Unix socket, and prints the outcome. See ../build.sh.
//
//	client SOCKET WORKSPACE unset|spec|grant
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/spec"
)

func main() {
	socket, workspace, setting := os.Args[1], os.Args[2], os.Args[3]
	s := spec.Spec{
		Workspace: &spec.Workspace{Dir: workspace},
		Grants:    []spec.Grant{{Path: "/a"}, {Path: "/b", Later: setting == "grant"}},
		Later:     []string{},
	}
	if setting == "spec" {
		s.Later = []string{"set"}
	}
	dial := func(context.Context) (net.Conn, error) { return net.Dial("unix", socket) }
	c := proto.NewClient(dial, time.Minute, func(err error) error { return err })
	ctx := context.Background()
	err := c.Hello(ctx)
	if err == nil {
		err = c.Open(ctx, &proto.Setup{Spec: s}, func(io.Writer) error { return nil })
	}
	fmt.Printf("error: %v, conflict: %v\n", err, errors.Is(err, spec.ErrConflict))
}
