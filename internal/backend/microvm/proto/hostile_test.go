package proto

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

func asIs(err error) error    { return err }
func nothing(io.Writer) error { return nil }

func frame(k kind, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(payload))), payload...)
}

func message(r reply) []byte {
	enc, _ := codec()
	data, _ := enc.Marshal(r)
	return frame(kindMessage, string(data))
}

// script is a guest that answers every call with the same bytes.
type script struct {
	net.Conn
	io.Reader
}

func (s script) Read(p []byte) (int, error)     { return s.Reader.Read(p) }
func (script) Write(p []byte) (int, error)      { return len(p), nil }
func (script) Close() error                     { return nil }
func (script) SetWriteDeadline(time.Time) error { return nil }

func scripted(answer ...[]byte) *Client {
	return NewClient(func(context.Context) (net.Conn, error) {
		return script{Reader: bytes.NewReader(slices.Concat(answer...))}, nil
	}, time.Minute, asIs)
}

// calls makes each kind of call, and returns the text that a caller would get.
var calls = map[string]func(*Client) ([]string, error){
	"hello": func(c *Client) ([]string, error) { return nil, c.Hello(context.Background()) },
	"open":  func(c *Client) ([]string, error) { return nil, c.Open(context.Background(), &Setup{}, nothing) },
	"prepare": func(c *Client) (texts []string, err error) {
		layers, err := c.Prepare(context.Background(), &Setup{})
		if err != nil {
			return nil, err
		}
		for _, l := range layers {
			texts = append(texts, l.How, l.Cause, l.Remedy)
			for _, gap := range l.Gaps {
				texts = append(texts, gap.Text)
			}
		}
		return texts, nil
	},
	"run": func(c *Client) (texts []string, err error) {
		p, err := c.Start(context.Background(), backend.Command{Stdout: io.Discard})
		if err != nil {
			return nil, err
		}
		status, err := p.Wait()
		for _, d := range status.Denials {
			texts = append(append(texts, d.Name, d.Detail, d.Advice.Go()), d.Advice.Flag()...)
		}
		if len(status.Denials) > spec.MaxDenials || status.Code>>8 != 0 || err == nil && !status.Exited {
			panic("an impossible status got through")
		}
		return texts, err
	},
	"read": func(c *Client) ([]string, error) {
		var content bytes.Buffer
		err := c.ReadFile(context.Background(), "f", &content, 8)
		if content.Len() > 8 {
			panic("more than the limit got through")
		}
		return nil, err
	},
	"stat": func(c *Client) ([]string, error) {
		info, err := c.Stat(context.Background(), "f")
		return []string{info.Name}, err
	},
	"list": func(c *Client) ([]string, error) {
		list, err := c.ReadDir(context.Background(), "d")
		for _, f := range list {
			if strings.Contains(f.Name, "/") || f.Name == ".." {
				panic("a path got through as a name")
			}
		}
		return nil, err
	},
	"search": func(c *Client) ([]string, error) {
		c.version = Version
		_, err := c.Search(context.Background(), search.Query{Bytes: 100})
		return nil, err
	},
	"dial": func(c *Client) ([]string, error) {
		conn, err := c.Dial(context.Background(), "tcp", "localhost:1")
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
		return nil, c.Err()
	},
}

var (
	ok     = message(reply{Version: Version})
	end    = frame(kindEnd, "")
	exited = message(reply{Status: &exitStatus{Exited: true}})
)

func listing(names ...string) []byte {
	var r reply
	for _, name := range names {
		r.Files = append(r.Files, fileInfo{Name: name})
	}
	return message(r)
}

func hits(n int, h search.Hit) []byte {
	return message(reply{Found: &search.Result{Hits: slices.Repeat([]search.Hit{h}, n)}})
}

var rejectReply = []struct {
	call   string
	answer [][]byte
	want   string
}{
	{"hello", nil, "lost the connection"},
	{"hello", [][]byte{[]byte("HTTP/1.1 200 OK")}, "unknown kind"},
	{"hello", [][]byte{[]byte("M\xff\xff\xff\xff")}, "4294967295 bytes"},
	{"hello", [][]byte{frame(kindMessage, "\xff")}, "unreadable"},
	{"hello", [][]byte{frame(kindData, "x")}, "in place of a reply"},
	{"open", [][]byte{ok}, "impossible working directory"},
	{"prepare", [][]byte{message(reply{Layers: []layerRow{{Layer: spec.EBPF}}})}, "not the guest's"},
	{"run", [][]byte{ok, frame(kindData, "cut short")}, "lost the connection"},
	{"run", [][]byte{ok, frame(kindData, "")}, "0 bytes"},
	{"run", [][]byte{ok, frame(kindStderr, "not asked for"), exited}, "command's output"},
	{"run", [][]byte{ok, ok}, "impossible exit"},
	{"run", [][]byte{ok, message(reply{Status: &exitStatus{Exited: true, Code: 256}})}, "impossible exit"},
	{"run", [][]byte{ok, message(reply{Status: &exitStatus{}})}, "neither ended"},
	{"run", [][]byte{ok, message(reply{Status: &exitStatus{Exited: true, Denials: []denial{{Kind: spec.DeniedHost}}}})}, "denial of kind"},
	{"run", [][]byte{ok, message(reply{Status: &exitStatus{Exited: true, Denials: make([]denial, 5000)}})}, "unreadable"},
	{"read", [][]byte{frame(kindData, "part"), end}, "lost the connection"},
	{"read", [][]byte{frame(kindData, "part"), ok}, "inside a stream"},
	{"stat", [][]byte{ok}, "impossible file status"},
	{"list", [][]byte{listing("../x")}, "impossible name"},
	{"list", [][]byte{listing("a", "a")}, "impossible name"},
	{"list", [][]byte{message(reply{More: true})}, "empty part"},
	{"search", [][]byte{ok}, "empty part"},
	{"search", [][]byte{hits(1, search.Hit{Path: "../x"})}, "impossible result"},
	{"search", [][]byte{hits(1, search.Hit{Path: "x", Content: "two\nlines"})}, "impossible result"},
	{"search", [][]byte{hits(1000, search.Hit{Path: "too many"})}, "impossible result"},
	{"dial", [][]byte{ok, ok}, "inside a stream"},
}

func TestNonsenseEndsTheGuest(t *testing.T) {
	for _, tc := range rejectReply {
		c := scripted(tc.answer...)
		if _, err := calls[tc.call](c); err == nil || !strings.Contains(err.Error(), tc.want) || c.Err() == nil {
			t.Errorf("%s: got %v, want %q; the client's state: %v", tc.call, err, tc.want, c.Err())
		}
	}
}

func TestOtherVersion(t *testing.T) {
	if err := scripted(message(reply{Version: Version + 1})).Hello(t.Context()); !Reported(err) || !strings.Contains(err.Error(), "sandbox vm build") {
		t.Fatal(err)
	}
}

func TestHostKeepsTheLimitOfARead(t *testing.T) {
	if _, err := calls["read"](scripted(frame(kindData, "nine bytes"), end, ok)); !errors.Is(err, syscall.EFBIG) {
		t.Fatal(err)
	}
}

// stubborn is a guest that answers every request at once, and then leaves the
// connection to rest.
func stubborn(t *testing.T, answer []byte, rest func(net.Conn)) *Client {
	c := NewClient(func(context.Context) (net.Conn, error) {
		host, guest := net.Pipe()
		go func() {
			defer guest.Close()
			_, _, _ = newLink(guest, maxRequest).receive()
			if len(answer) > 0 {
				_, _ = guest.Write(answer)
			}
			rest(guest)
		}()
		return host, nil
	}, time.Second, asIs)
	t.Cleanup(func() { c.Close() })
	return c
}

func ignore(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func TestSilenceIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := stubborn(t, nil, ignore)
		go c.Watch()
		if _, err := c.Stat(t.Context(), "f"); err == nil || !strings.Contains(err.Error(), "hangs") {
			t.Fatal(err)
		}
	})
}

func TestKilledCommandHasToEnd(t *testing.T) {
	chatter := func(size int, pause time.Duration) func(net.Conn) {
		return func(conn net.Conn) {
			for err := error(nil); err == nil; time.Sleep(pause) {
				_, err = conn.Write(frame(kindData, strings.Repeat("x", size)))
			}
		}
	}
	for name, tc := range map[string]struct {
		rest func(net.Conn)
		want string
	}{
		"silence":   {ignore, "did not end a killed command"},
		"a trickle": {chatter(1, 100*time.Millisecond), "did not end a killed command"},
		"a flood":   {chatter(maxData, time.Microsecond), "endless output"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, err := stubborn(t, ok, tc.rest).Start(t.Context(), backend.Command{Stdout: io.Discard})
			if err == nil {
				_ = p.SignalTree(syscall.SIGKILL)
				_, err = p.Wait()
			}
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("%s: %v", name, err)
			}
			time.Sleep(time.Second) // for the guest's side to notice
		})
	}
}

type slowWriter struct{}

func (slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return len(p), nil
}

func TestSlowWriterIsNotTheGuestsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		output := frame(kindData, "x")
		p, err := stubborn(t, slices.Concat(ok, output, output, exited), ignore).Start(t.Context(), backend.Command{Stdout: slowWriter{}})
		if err == nil {
			_ = p.SignalTree(syscall.SIGKILL)
			_, err = p.Wait()
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzGuest(f *testing.F) {
	for _, tc := range rejectReply {
		f.Add(slices.Concat(tc.answer...))
	}
	const escape = "\x1b[2J"
	f.Add(slices.Concat(ok, frame(kindData, "out"), message(reply{Status: &exitStatus{
		Exited: true, Denials: []denial{{Kind: spec.DeniedSyscall, Name: escape, Flag: []string{escape}}},
	}})))
	f.Add(message(reply{Version: Version, Error: &failure{Text: escape, Errno: 2, Is: 1}}))
	f.Add(message(reply{Workdir: "/", Layers: []layerRow{{Layer: spec.Seccomp, How: escape, Gaps: []string{escape}}}}))
	f.Add(slices.Concat(frame(kindData, "content"), end, ok))
	f.Add(listing("a", "b"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		for name, call := range calls {
			c := scripted(answer)
			texts, err := call(c)
			c.Close()
			if err != nil {
				texts = append(texts, err.Error())
			}
			for _, text := range texts {
				if len(text) > 16*maxText || strings.ContainsFunc(text, unicode.IsControl) {
					t.Errorf("%s let %.100q through", name, text)
				}
			}
		}
	})
}
