package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
)

func init() {
	suites["egress"] = benchEgress
	suites["egress-start"] = benchEgressStart
	suites["egress-memory"] = benchEgressMemory
}

// egressRig holds servers in this process and two copies of one client: one outside
// the sandbox and one inside.
type egressRig struct {
	fixtures
	plain, secure   string // ports
	outside, inside *egressClient
}

func newEgressRig() *egressRig {
	r, world := new(egressRig), testhost.New()
	r.cleanup = append(r.cleanup, world.Close)
	block := []byte(strings.Repeat("0123456789 some text, as a server might send it.\n", 5350))[:256<<10]
	r.secure = world.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		size, _ := strconv.Atoi(req.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		writeBlocks(w, block, size)
	}))
	r.plain = world.TCP(func(conn net.Conn) {
		for in := bufio.NewReaderSize(conn, 16); ; {
			var size int
			if _, err := fmt.Fscanln(in, &size); err != nil {
				return
			}
			writeBlocks(conn, block, size)
		}
	})
	policy := world.Policy("*.test:"+r.plain, "*.test:"+r.secure)
	policy.Secrets = []egress.Secret{egress.NewSecret("TOKEN", "sk-0123456789abcdefghijklmnopqrstuvwxyz", "opened.test")}
	self, err := os.Executable()
	r.err = err
	r.outside = r.client(self, []string{egressRootVar + "=" + string(world.Root())}, sandbox.Disabled())
	r.inside = r.client(self, nil, sandbox.WithReadOnly(self), sandbox.WithEgressPolicy(policy))
	return r
}

func writeBlocks(w io.Writer, block []byte, size int) {
	for size > 0 {
		n, err := w.Write(block[:min(size, len(block))])
		if err != nil {
			return
		}
		size -= n
	}
}

func (r *egressRig) client(self string, env []string, opts ...sandbox.Option) *egressClient {
	s := r.session(opts...)
	if r.err != nil {
		return nil
	}
	stdin, orders := io.Pipe()
	answers, stdout := io.Pipe()
	cmd := sandbox.Cmd{Args: []string{self}, Env: append(env, egressClientVar+"=1"), Stdin: stdin, Stdout: stdout, Stderr: os.Stderr}
	var p *sandbox.Process
	p, r.err = s.Start(context.Background(), cmd)
	if r.err != nil {
		return nil
	}
	go func() {
		_, _ = p.Wait()
		stdin.Close()
		stdout.Close()
	}()
	return &egressClient{orders, bufio.NewReader(answers)}
}

func benchEgress() error {
	r := newEgressRig()
	defer r.close()
	const size = 256 << 20
	t, err := r.race(9,
		r.outside.doing("direct TCP", "tcp", "a.test:"+r.plain, size),
		r.inside.doing("tunnelled TCP", "tcp", "a.test:"+r.plain, size),
		r.outside.doing("direct HTTPS", "h1", "a.test:"+r.secure, size),
		r.inside.doing("tunnelled HTTPS", "h1", "a.test:"+r.secure, size),
		r.inside.doing("opened HTTPS", "h1", "opened.test:"+r.secure, size),
		r.outside.doing("direct HTTP/2", "h2", "a.test:"+r.secure, size),
		r.inside.doing("opened HTTP/2", "h2", "opened.test:"+r.secure, size),
	)
	if err != nil {
		return err
	}
	t.throughput("tunnelled TCP", "direct TCP", 0.6)
	t.throughput("tunnelled HTTPS", "direct HTTPS", 0.6)
	t.throughput("opened HTTPS", "direct HTTPS", 0.35)
	t.throughput("opened HTTP/2", "direct HTTP/2", 0.35)

	t, err = r.race(*rounds,
		r.outside.doing("new direct request", "h1", "a.test:"+r.secure, 100),
		r.inside.doing("new tunnelled request", "h1", "a.test:"+r.secure, 100),
		r.inside.doing("new opened request", "h1", "opened.test:"+r.secure, 100),
	)
	if err != nil {
		return err
	}
	t.ratio("new tunnelled request", "new direct request", 1.5)
	return nil
}

func benchEgressStart() error {
	var f fixtures
	defer f.close()
	policy := egress.Policy{Allow: egress.PyPI()}
	opened := egress.Policy{Allow: policy.Allow, Secrets: []egress.Secret{egress.NewSecret("TOKEN", "unused", "pypi.org")}}
	t, err := f.race(*rounds, osExec(), f.fresh("fresh Run"),
		f.fresh("with a policy", sandbox.WithEgressPolicy(policy), sandbox.Without(sandbox.EBPF)),
		f.fresh("with a secret", sandbox.WithEgressPolicy(opened), sandbox.Without(sandbox.EBPF)),
	)
	if err != nil {
		return err
	}
	t.added("with a policy", "fresh Run", "os/exec", 1.5)
	t.added("with a secret", "fresh Run", "os/exec", 1.5)
	return nil
}

// benchEgressMemory measures the gateway's memory for each connection: the growth of
// this process's heap and stacks, minus what the same number of direct connections
// costs the servers.
func benchEgressMemory() error {
	r := newEgressRig()
	defer r.close()
	if r.err != nil {
		return r.err
	}
	inUse := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&m)
		return float64(m.HeapInuse+m.StackInuse) / (1 << 20)
	}
	var cost [2]float64
	for i, c := range []*egressClient{r.outside, r.inside} {
		before := inUse()
		if err := c.doing("", "hold", "a.test:"+r.secure, 1000).run(); err != nil {
			return err
		}
		cost[i] = inUse() - before
	}
	atMost("MiB for 1,000 open tunnelled connections", cost[1]-cost[0], 64)
	before := inUse()
	if err := r.inside.doing("", "hold", "opened.test:"+r.secure, 1000).run(); err != nil {
		return err
	}
	// The gateway shares one upstream connection here, so the servers' cost need not be
	// subtracted.
	atMost("MiB for 1,000 open connections to an opened host", inUse()-before, 64)
	return nil
}
