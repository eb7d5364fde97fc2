package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/sandbox/sandbox"
)

// loopbackVar makes this program a server and its own client.
const loopbackVar = "BENCH_LOOPBACK"

func init() {
	suites["loopback"] = benchLoopback
	if os.Getenv(loopbackVar) != "" {
		fmt.Println(serveLoopbackOrders())
		os.Exit(0)
	}
}

// benchLoopback compares connections within a sandbox that has no namespaces with those
// outside one. Run it in a container too, where the broker has to make the sockets.
func benchLoopback() error {
	r := new(egressRig)
	defer r.close()
	self, err := os.Executable()
	r.err = err
	env := []string{loopbackVar + "=1"}
	outside := r.client(self, env, sandbox.Disabled())
	// A read-only grant would be refused if this program is in /tmp, as under go run.
	inside := r.client(self, env, sandbox.WithReadWrite(self), sandbox.Without(sandbox.Namespaces), sandbox.WithHostScratch())
	const connections, size = 100, 256 << 20
	t, err := r.race(41,
		outside.doing("100 direct connections", "open", "-", connections),
		inside.doing("100 connections without namespaces", "open", "-", connections),
		outside.doing("256 MiB direct", "carry", "-", size),
		inside.doing("256 MiB without namespaces", "carry", "-", size),
	)
	if err != nil {
		return err
	}
	t.ratio("100 connections without namespaces", "100 direct connections", 3)
	t.throughput("256 MiB without namespaces", "256 MiB direct", 0.9)
	return nil
}

// serveLoopbackOrders takes the orders of an egressClient. "open" makes n connections, and
// "carry" sends n bytes through one.
func serveLoopbackOrders() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	block, sink := make([]byte, 256<<10), make([]byte, 256<<10)
	connect := func(size int) error {
		client, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			return err
		}
		defer client.Close()
		server, err := listener.Accept()
		if err != nil {
			return err
		}
		defer server.Close()
		if size > 0 {
			go writeBlocks(client, block, size)
		}
		for ; size > 0 && err == nil; size -= len(sink) {
			_, err = io.ReadFull(server, sink[:min(size, len(sink))])
		}
		return err
	}
	for in := bufio.NewReader(os.Stdin); ; {
		var how, unused string
		var n int
		if _, err := fmt.Fscanln(in, &how, &unused, &n); err != nil {
			return err
		}
		if how == "carry" {
			err = connect(n)
		}
		for i := 0; how == "open" && i < n && err == nil; i++ {
			err = connect(0)
		}
		fmt.Println(err)
	}
}
