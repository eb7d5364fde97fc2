package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// No part of a value of --mount, --tmpfs or --publish is lost, and a port goes beyond loopback
// only if the value names an address.
func FuzzFlagValues(f *testing.F) {
	for _, text := range []string{"a:b:/c:ro", "/a:/b:rw", "/cache:size=64M", "3000", "localhost:0:80/tcp", "[::]:8080:3000"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if m, target, err := parseMount(text); err == nil {
			mode, ok := strings.CutPrefix(text, m.Source+":"+target)
			if !ok || m.Source == "" || !path.IsAbs(target) || m.ReadOnly != (mode == ":ro") || mode != "" && mode != ":ro" && mode != ":rw" {
				t.Errorf("%q is the mount %+v", text, m)
			}
		}
		if m, target, err := parseTmpfs(text); err == nil {
			if again, _, err := parseTmpfs(fmt.Sprintf("%s:%d", target, int64(m.Size))); err != nil || again != m || m.Size <= 0 {
				t.Errorf("%q is the tmpfs %+v, and then %+v, %v", text, m, again, err)
			}
		}
		if p, err := parsePublication(text); err == nil {
			again, err := parsePublication(fmt.Sprintf("%s:%d", p.host, p.port))
			if err != nil || again != p || p.port == 0 || strings.Count(text, ":") < 2 && !p.host.Addr().IsLoopback() {
				t.Errorf("%q publishes %v, and then %v, %v", text, p, again, err)
			}
		}
	})
}

// A record that was read can be written again, and a mask in it keeps every byte.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"version":1,"undo":[1,2],"workspace":{"path":"/caf\\xe9"},"hidden":["\\\""],"without":["seccomp"]}`), "/a\xff\"\\\n")
	f.Add([]byte(`{"version":2,"undo":"later"}`), "")
	dir := f.TempDir()
	read := func(t *testing.T, data []byte) (record, error) {
		if err := os.WriteFile(filepath.Join(dir, recordFile), data, 0o600); err != nil {
			t.Fatal(err)
		}
		return readRecord(dir)
	}
	f.Fuzz(func(t *testing.T, data []byte, mask string) {
		r, err := read(t, data)
		if err != nil {
			return
		}
		r.Hidden = []storedPath{storedPath(mask)}
		data, _ = json.Marshal(r) // write would wait for the disk
		again, err := read(t, data)
		if err != nil || again.Version != recordVersion || again.Hidden[0] != r.Hidden[0] || again.Workspace != r.Workspace || again.Image != r.Image {
			t.Errorf("%+v became %+v, %v", r, again, err)
		}
	})
}

// Each line that is not blank either reaches the SDK as one JSON value, or gets one error.
func FuzzMCPLines(f *testing.F) {
	f.Add("\ufeff" + `{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\r\n\n[1]\n{")
	f.Add(`{"jsonrpc":"1.0","id":"a b","method":"ping"}` + "\n" + `{"params":{},"id":-7,"method":"x"}`)
	f.Fuzz(func(t *testing.T, input string) {
		var refusals bytes.Buffer
		passed, err := io.ReadAll(newLineTransport(strings.NewReader(input), &refusals, func() {}))
		if err != nil {
			t.Fatal(err)
		}
		unanswered := 0
		for line := range strings.Lines(input) {
			if strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")) != "" {
				unanswered++
			}
		}
		for line := range bytes.Lines(passed) {
			if unanswered--; !json.Valid(line) {
				t.Errorf("the SDK got %q", line)
			}
		}
		for line := range bytes.Lines(refusals.Bytes()) {
			var reply struct{ Error jsonrpc.Error }
			if unanswered--; json.Unmarshal(line, &reply) != nil || reply.Error.Code == 0 {
				t.Errorf("the client got %q", line)
			}
		}
		if unanswered != 0 {
			t.Errorf("the SDK got %q, and the client %q", passed, &refusals)
		}
	})
}
