package e2e

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestEgressIsNotUsedUpByClientsThatExited(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const clients = 2100 // more than a sandbox may have at once
	w, heard := egressWorld(t), make(chan struct{}, clients)
	silent := w.TCP(func(conn net.Conn) {
		_, _ = io.Copy(io.Discard, conn)
		heard <- struct{}{}
		<-t.Context().Done()
	})
	web := w.HTTP(new(egressLog))
	b := newEgressBox(t, w.Policy("a.test:"+silent, "a.test:"+web))
	b.need("python3", "python3 -V")
	s, err := b.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	descriptors := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	fetch := sandbox.Shell("curl -fsS http://a.test:" + web)
	runCmd(t, s, fetch) // the first connection loads the eBPF hooks, which take descriptors too
	before := descriptors()
	res := runCmd(t, s, sandbox.Command("python3", "-c", `
import socket, sys
address = socket.gethostbyname("a.test"), int(sys.argv[1])
for _ in range(2100):
    with socket.create_connection(address) as c:
        c.sendall(b"\0hello")`, silent))
	if res.ExitCode != 0 {
		t.Fatalf("%+v", res)
	}
	// The server is in this process, and keeps a descriptor for each client.
	extra := func() int { return descriptors() - before - len(heard) }
	for deadline := time.Now().Add(25 * time.Second); len(heard) < 2000 || extra() > 20; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors stay after %d clients", extra(), len(heard))
		}
	}
	if res := runCmd(t, s, fetch); string(res.Stdout) != "hello" {
		t.Errorf("afterwards: %+v", res)
	}
}
