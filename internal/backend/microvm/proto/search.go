package proto

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
)

// hitBatch keeps a reply below maxReply, however long its paths and lines are.
const hitBatch = 128

// Search implements backend.Session. The guest searches, and the host bounds what it sends.
func (c *Client) Search(ctx context.Context, q search.Query) (search.Result, error) {
	if c.version < filesVersion {
		return backend.SearchByCalls(ctx, c, q)
	}
	if err := q.Check(); err != nil {
		return search.Result{}, err
	}
	k, err := c.begin(ctx, &request{Op: opSearch, Search: &q})
	if err != nil {
		return search.Result{}, err
	}
	defer k.close()
	var hits []search.Hit
	// The first result is sent even if it does not fit.
	room := min(q.Bytes, search.MaxBytes) + maxPath + search.MaxText
	for {
		r, err := k.await()
		if err != nil {
			return search.Result{}, pathError("search", q.Path, err)
		}
		if r.Found == nil || r.More && len(r.Found.Hits) == 0 {
			return search.Result{}, c.rejectReply(violation("an empty part of a search's results"))
		}
		for _, h := range r.Found.Hits {
			if room -= 1 + len(h.Path) + len(h.Content); room < 0 || !isHit(h) {
				return search.Result{}, c.rejectReply(violation("an impossible result of a search"))
			}
		}
		if hits = append(hits, r.Found.Hits...); !r.More {
			r.Found.Hits = hits
			return *r.Found, nil
		}
	}
}

// isHit reports whether a caller may safely join h's path to the one that it searched.
func isHit(h search.Hit) bool {
	names := strings.Split(h.Path, "/")
	return h.Line >= 0 && len(h.Content) <= search.MaxText && !strings.Contains(h.Content, "\n") && !strings.Contains(h.Path, "\x00") &&
		(h.Path == "" || !slices.Contains(names, "") && !slices.Contains(names, ".."))
}

func serveSearch(ctx context.Context, l *link, session Session, q *search.Query) (*reply, error) {
	if q == nil {
		return nil, violation("a search without a query")
	}
	found, err := session.Search(ctx, *q)
	if err != nil {
		return nil, err
	}
	for hits := range slices.Chunk(found.Hits, hitBatch) {
		if err := sendMessage(l, &reply{More: true, Found: &search.Result{Hits: hits}}); err != nil {
			return nil, err
		}
	}
	found.Hits = nil
	return &reply{Found: &found}, nil
}

// Rewrite implements backend.Session. An earlier guest empties the file first.
func (c *Client) Rewrite(ctx context.Context, path string, data []byte) error {
	if c.version < filesVersion {
		return c.WriteFile(ctx, path, bytes.NewReader(data), 0o666)
	}
	return c.writeFile(ctx, &request{Op: opRewrite, Path: path, Limit: int64(len(data))}, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// serveRewrite touches the file only once it has all of the content.
func serveRewrite(ctx context.Context, session Session, req *request, input io.Reader) error {
	if req.Limit < 0 || req.Limit > backend.MaxRewrite {
		return &fs.PathError{Op: "write", Path: req.Path, Err: syscall.EFBIG}
	}
	data := make([]byte, req.Limit)
	if _, err := io.ReadFull(input, data); err != nil {
		return err
	}
	return session.Rewrite(ctx, req.Path, data)
}
