package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const maxMCPLine = 16 << 20

// lineTransport wraps the SDK's transport for standard streams. It answers an
// invalid line with a JSON-RPC error, where the SDK would end the connection.
type lineTransport struct {
	in      *bufio.Reader
	atEnd   func()
	pending []byte // the part of a valid line that the SDK has not read yet

	mu  sync.Mutex
	out io.Writer
}

// newLineTransport calls atEnd when in has ended.
func newLineTransport(in io.Reader, out io.Writer, atEnd func()) *lineTransport {
	return &lineTransport{in: bufio.NewReaderSize(in, 64<<10), out: out, atEnd: atEnd}
}

func (t *lineTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := (&mcp.IOTransport{Reader: t, Writer: t, MaxLineLength: -1}).Connect(ctx)
	return tolerantConn{conn, t}, err
}

func (t *lineTransport) Close() error { return nil }

func (t *lineTransport) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.out.Write(p)
}

// Read passes the valid lines to the SDK. Its only error is io.EOF.
func (t *lineTransport) Read(p []byte) (int, error) {
	for len(t.pending) == 0 {
		line, size := t.readLine()
		if size == 0 {
			t.atEnd()
			return 0, io.EOF
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		valid := t.admit(line, size)
		if valid {
			t.pending = append(line, '\n')
		}
	}
	n := copy(p, t.pending)
	t.pending = t.pending[n:]
	return n, nil
}

// readLine returns the next line and its full size. If the line is too long, it
// returns only the start and the end, where requestID looks for the id.
func (t *lineTransport) readLine() (line []byte, size int64) {
	const end = 1 << 10
	for {
		part, err := t.in.ReadSlice('\n')
		line, size = append(line, part...), size+int64(len(part))
		if len(line) > maxMCPLine+end {
			line = append(line[:maxMCPLine], line[len(line)-end:]...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, size
		}
	}
}

// admit reports whether the SDK can take the line. If not, it sends the client an
// error.
func (t *lineTransport) admit(line []byte, size int64) bool {
	if size > maxMCPLine+1 {
		t.refuse(requestID(line), jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message has %d bytes, and the limit is 16 MiB", size))
		return false
	}
	if !json.Valid(line) {
		t.refuse(nil, jsonrpc.CodeParseError, "the line is not JSON; send one whole message on each line")
		return false
	}
	if line[0] == '[' {
		return true // a batch, which the SDK checks
	}
	_, err := jsonrpc.DecodeMessage(line)
	if err != nil {
		t.refuse(requestID(line), jsonrpc.CodeInvalidRequest, err.Error())
	}
	return err == nil
}

// These patterns find a request's id where clients put it: before or after the
// parameters.
const (
	plainMember = `\s*"\w+"\s*:\s*"[^"\\]*"\s*`
	idMember    = `\s*"id"\s*:\s*(-?[1-9]\d*|0|"[\w .:/-]*")\s*`
	idFirst     = `^\{(?:` + plainMember + `,)*` + idMember + `[,}]`
	idLast      = `[,{]` + idMember + `(?:,` + plainMember + `)*\}$`
)

// requestID finds the id of a message that cannot be decoded, so that the client's
// call fails at once and does not wait for its timeout.
func requestID(line []byte) json.RawMessage {
	const near = 512
	if match := regexp.MustCompile(idFirst).FindSubmatch(line[:min(len(line), near)]); match != nil {
		return match[1]
	}
	if match := regexp.MustCompile(idLast).FindSubmatch(line[max(0, len(line)-near):]); match != nil {
		return match[1]
	}
	return nil
}

func (t *lineTransport) refuse(id json.RawMessage, code int64, text string) {
	// Encode this here, because the SDK would omit a missing id where JSON-RPC
	// requires null. A failed write means that the client has gone, so it is ignored.
	_ = json.NewEncoder(t).Encode(struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   jsonrpc.Error   `json:"error"`
	}{"2.0", id, jsonrpc.Error{Code: code, Message: text}})
}

// tolerantConn is a connection that keeps reading after a batch that the SDK rejects.
type tolerantConn struct {
	mcp.Connection
	transport *lineTransport
}

func (c tolerantConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		msg, err := c.Connection.Read(ctx)
		if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil {
			return msg, err
		}
		c.transport.refuse(nil, jsonrpc.CodeInvalidRequest, err.Error())
	}
}
