package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
)

const (
	egressClientVar = "BENCH_EGRESS_CLIENT" // makes this program the client
	egressRootVar   = "BENCH_EGRESS_ROOT"   // the one root certificate that the client trusts when it connects directly
)

func init() {
	if os.Getenv(egressClientVar) != "" && os.Getenv(loopbackVar) == "" {
		serveEgressOrders()
		os.Exit(0)
	}
}

// egressClient is a long-lived client process, so that the timings leave out process
// start-up.
type egressClient struct {
	orders  io.Writer
	answers *bufio.Reader
}

// doing returns a contender that makes the client act. If how is "tcp", "h1" or
// "h2", the client fetches n bytes over a new connection. If how is "hold", it opens
// n connections and keeps them.
func (c *egressClient) doing(name, how, addr string, n int) contender {
	return contender{name, func() error {
		fmt.Fprintln(c.orders, how, addr, n)
		answer, err := c.answers.ReadString('\n')
		if err == nil && answer != "<nil>\n" {
			err = errors.New(answer)
		}
		return err
	}}
}

func serveEgressOrders() {
	var config tls.Config
	dial := new(net.Dialer).DialContext // inside, each connection pays for its lookup
	if root := os.Getenv(egressRootVar); root != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(root))
		dial = func(_ context.Context, network, addr string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(addr)
			return net.Dial(network, "127.0.0.1:"+port)
		}
	}
	buf := make([]byte, 256<<10)
	receive := func(r io.Reader, n int) error {
		for n > 0 {
			got, err := r.Read(buf)
			n -= got
			if n > 0 && err != nil {
				return err
			}
		}
		return nil
	}
	get := func(addr string, n int, h2, keep bool) error {
		transport := &http.Transport{DialContext: dial, TLSClientConfig: config.Clone(), ForceAttemptHTTP2: h2, DisableKeepAlives: !keep}
		res, err := (&http.Client{Transport: transport}).Get(fmt.Sprintf("https://%s/%d", addr, n))
		if err != nil {
			return err
		}
		defer res.Body.Close()
		if res.StatusCode != http.StatusOK {
			return errors.New(res.Status)
		}
		return receive(res.Body, n)
	}
	for in := bufio.NewReader(os.Stdin); ; {
		var how, addr string
		var n int
		_, err := fmt.Fscanln(in, &how, &addr, &n)
		if err != nil {
			return
		}
		switch how {
		case "tcp":
			var conn net.Conn
			conn, err = dial(context.Background(), "tcp", addr)
			if err == nil {
				fmt.Fprintln(conn, n)
				err = receive(conn, n)
				conn.Close()
			}
		case "hold":
			for i := 0; i < n && err == nil; i++ {
				err = get(addr, 100, false, true)
			}
		default:
			err = get(addr, n, how == "h2", false)
		}
		fmt.Println(err)
	}
}
