package proto

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// The host is this module with a higher Version and more fields in the spec.
// The guest is today's, and would refuse an unset field that was sent anyway.
func TestLaterHost(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "go")
	dir := t.TempDir()
	client := filepath.Join(dir, "client")
	if out, err := exec.Command("../testdata/later/build.sh", "client", client).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	refusal := fmt.Sprintf(" needs a guest of protocol %d, and the bundle's speaks %d; "+
		"leave it out, or make the bundle again with `sandbox vm build`, conflict: true", Version+1, Version)
	for setting, want := range map[string]string{"unset": "error: <nil>", "spec": "WithLater" + refusal, "grant": "WithLaterGrant" + refusal} {
		socket := filepath.Join(dir, setting)
		l, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		server := &Server{Guest: new(localGuest)}
		go func() { _ = server.Serve(l) }()
		out, err := exec.Command(client, socket, dir, setting).CombinedOutput()
		l.Close()
		if err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %s (%v), want %s", setting, out, err, want)
		}
		if opened := hasSession(server); opened != (setting == "unset") {
			t.Errorf("%s: the guest opened a session: %v", setting, opened)
		}
		_ = server.reset()
	}
}

func hasSession(s *Server) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session != nil
}

// A host that skipped its own check must not get a weaker sandbox than it asked for.
func TestGuestRefusesUnknownFields(t *testing.T) {
	type laterWorkspace struct {
		spec.Workspace
		Later bool `cbor:",omitempty"`
	}
	type laterRequest struct {
		Version int `cbor:"1,keyasint"`
		Op      op  `cbor:"2,keyasint"`
		Setup   struct {
			Spec struct {
				Workspace laterWorkspace
				Later     bool `cbor:",omitempty"`
			}
		} `cbor:"4,keyasint"`
		Later bool `cbor:"99,keyasint,omitempty"`
	}
	for name, change := range map[string]func(*laterRequest){
		"nothing":   func(*laterRequest) {},
		"request":   func(r *laterRequest) { r.Later = true },
		"spec":      func(r *laterRequest) { r.Setup.Spec.Later = true },
		"workspace": func(r *laterRequest) { r.Setup.Spec.Workspace.Later = true },
		"version":   func(r *laterRequest) { r.Version++ },
	} {
		t.Run(name, func(t *testing.T) {
			req := laterRequest{Version: Version, Op: opOpen}
			req.Setup.Spec.Workspace.Dir = t.TempDir()
			change(&req)
			enc, _ := codec()
			payload, err := enc.Marshal(req)
			if err != nil {
				t.Fatal(err)
			}
			server := &Server{Guest: new(localGuest)}
			defer func() { _ = server.reset() }()
			r := exchange(t, server, payload)
			if known := name == "nothing"; (r.Error == nil) != known || hasSession(server) != known {
				t.Errorf("error %+v, and a session: %v", r.Error, hasSession(server))
			}
		})
	}
}

// exchange sends a request with an empty stream, and returns the reply.
func exchange(t *testing.T, server *Server, payload []byte) *reply {
	conn, err := overSocketPairs(server.ServeConn)(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(append(frame(kindMessage, string(payload)), end...)); err != nil {
		t.Fatal(err)
	}
	_, answer, err := newLink(conn, maxReply).receive()
	if err != nil {
		t.Fatal(err)
	}
	r, err := decodeReply(answer)
	if err != nil {
		t.Fatal(err)
	}
	return r
}
