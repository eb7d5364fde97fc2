// Threerings runs a command inside three nested rings of isolation: seccomp and
// Landlock in the guest, a Firecracker microVM around it, and the egress gateway
// with its eBPF filters between the microVM and the network.
//
//	sudo go run ./examples/threerings ./vm
//
// The bundle's root needs sh, curl and strace. The example serves its own API on
// loopback, so it needs no network.
package main

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
)

const (
	host = "api.example.com" // the test server's certificate covers it
	key  = "the-real-key"

	script = `
echo "the command holds $API_KEY"
curl -sS -H "Authorization: Bearer $API_KEY" "https://api.example.com:$PORT/"
curl -s "https://other.example.com:$PORT/" || echo "another host is refused"
strace true 2>/dev/null || echo "ptrace is refused"`
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: threerings BUNDLE")
	}
	if err := run(context.Background(), firecracker.Config{Bundle: os.Args[1]}, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, vm firecracker.Config, out io.Writer) error {
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, "the API got a wrong key", http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, "the API got the real key")
	}))
	defer api.Close()
	address := api.Listener.Addr().(*net.TCPAddr)
	port := fmt.Sprint(address.Port)

	sb, err := sandbox.New(
		sandbox.WithMicroVM(vm),
		sandbox.WithEnv("PORT="+port),
		sandbox.WithEgressPolicy(egress.Policy{
			Allow:   []string{host + ":" + port},
			Secrets: []egress.Secret{egress.NewSecret("API_KEY", key, host)},

			// A public API needs none of these four.
			Hosts:      map[string]string{host: address.IP.String()},
			AllowAddrs: []string{address.IP.String()},
			UpstreamCA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}),
			Proxy:      egress.Direct,
		}),
	)
	if err != nil {
		return err
	}
	defer sb.Close()

	cmd := sandbox.Shell(script)
	cmd.Stdout, cmd.Stderr = out, out
	res, err := sb.Run(ctx, cmd)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "layers:", res.Layers)
	for _, d := range res.Denials {
		fmt.Fprintln(out, "denied:", d.Kind, d.Name)
	}
	return res.Err()
}
