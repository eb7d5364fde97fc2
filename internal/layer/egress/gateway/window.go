package gateway

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

const errPart worded = "the response is a part that cannot be searched for secrets"

// window is the byte range that a command asked for.
//
// A range could start or end inside a secret, and half a secret would not be
// recognised and masked. So the gateway asks the server for a margin on both sides,
// masks all of it, and cuts the margins off.
type window struct {
	first, last int64 // inclusive; unset for a suffix
	suffix      int64 // the number of bytes from the end, or 0
	margin      int64
}

// farthest is an offset beyond any real body, to which a margin can be added
// without overflow.
const farthest = math.MaxInt64 / 2

// widenRange adds the margins to r's byte range, and returns the original range. It
// returns nil if r is left without a byte range.
func widenRange(r *http.Request, margin int) *window {
	// With other methods a range may say where to write.
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return nil
	}
	name := "Range"
	if r.Header["X-Ms-Range"] != nil {
		name = "X-Ms-Range" // which Azure prefers
	}
	text := strings.ToLower(strings.Join(r.Header[name], ","))
	if !strings.HasPrefix(text, "bytes") {
		return nil
	}
	w := &window{margin: int64(margin)}
	from, to, dash := strings.Cut(strings.TrimPrefix(text, "bytes="), "-")
	first, last := position(from), position(to)
	switch {
	case dash && from == "" && last > 0:
		w.suffix, text = last, fmt.Sprint("bytes=-", last+w.margin)
	case dash && first >= 0 && to == "":
		w.first, w.last, text = first, farthest, fmt.Sprint("bytes=", max(first-w.margin, 0), "-")
	case first >= 0 && last >= first:
		w.first, w.last, text = first, last, fmt.Sprint("bytes=", max(first-w.margin, 0), "-", last+w.margin)
	default:
		// Drop any other form, such as a list of ranges. HTTP lets a server answer
		// a range with the whole body, so clients can cope.
		r.Header.Del(name)
		return nil
	}
	r.Header.Set(name, text)
	return w
}

// position parses a byte offset. It returns -1 if text is not a number.
func position(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return -1
	}
	return min(int64(n), farthest)
}

// isByteRange reports whether res is a part of a body that may be cut at any byte.
// The status alone does not say, because some APIs use 206 for pages of whole
// items.
func isByteRange(res *http.Response) bool {
	return res.StatusCode == http.StatusPartialContent &&
		(strings.HasPrefix(strings.ToLower(res.Header.Get("Content-Range")), "bytes") ||
			strings.HasPrefix(strings.ToLower(res.Header.Get("Content-Type")), "multipart/"))
}

// narrow makes res the answer to the command's own range, and returns that part
// of its masked body. w may be nil.
func (w *window) narrow(res *http.Response, body io.Reader) (io.Reader, error) {
	span, size, _ := strings.Cut(strings.TrimPrefix(res.Header.Get("Content-Range"), "bytes "), "/")
	from, to, _ := strings.Cut(span, "-")
	start, end, total := position(from), position(to), position(size)
	if w == nil || start < 0 || end < start {
		return nil, errPart
	}
	first, last := w.first, w.last
	if w.suffix > 0 {
		first, last = max(total-w.suffix, 0), total-1
	}
	if end != total-1 {
		end -= w.margin // the server may have sent less than it was asked for
	}
	last = min(last, end)
	switch {
	case total >= 0 && first >= total:
		res.StatusCode, res.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		res.Header.Set("Content-Range", "bytes */"+size)
		res.Header.Set("Content-Length", "0")
		return http.NoBody, nil
	case last < first || start > max(first-w.margin, 0):
		return nil, errPart
	}
	res.ContentLength = last - first + 1
	res.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, size))
	res.Header.Set("Content-Length", strconv.FormatInt(res.ContentLength, 10))
	return &lazyReader{open: func() (io.Reader, error) {
		_, err := io.CopyN(io.Discard, body, first-start)
		return io.MultiReader(io.LimitReader(body, last-first+1), discarded{body, w.margin + 1}), err
	}}, nil
}

// discarded is an empty reader that first reads and drops up to n bytes of r. A
// response has to be read to its end for its trailers to arrive and its connection
// to be reused.
type discarded struct {
	r io.Reader
	n int64
}

func (d discarded) Read([]byte) (int, error) {
	_, _ = io.CopyN(io.Discard, d.r, d.n)
	return 0, io.EOF
}
