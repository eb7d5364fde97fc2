package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"
)

// ErrRefused says that nothing in the guest listens on the port, yet.
var ErrRefused = errors.New("the guest refused the connection")

// Connect turns a new connection to Firecracker's vsock socket into one to a
// port of the guest.
func Connect(ctx context.Context, conn net.Conn, port int) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := handshake(conn, port)
	stoppedInTime := stop()
	if !stoppedInTime {
		return ctx.Err()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return ErrRefused
	}
	return err
}

func handshake(conn net.Conn, port int) error {
	// Firecracker drops a line that arrives in two parts.
	if _, err := conn.Write(fmt.Appendf(nil, "CONNECT %d\n", port)); err != nil {
		return err
	}
	// The guest sends nothing before the host's request, so this cannot read beyond
	// the line.
	var line [len("OK 4294967295\n")]byte
	n := 0
	for n < len(line) && (n == 0 || line[n-1] != '\n') {
		m, err := conn.Read(line[n:])
		if err != nil {
			return err
		}
		n += m
	}
	if answer := string(line[:n]); !strings.HasPrefix(answer, "OK ") || strings.IndexByte(answer, '\n') != n-1 {
		return fmt.Errorf("firecracker answered a vsock connection with %q", answer)
	}
	return nil
}
