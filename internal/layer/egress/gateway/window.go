package gateway

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

var errPart = errors.New("the response is a part that cannot be searched for secrets")

// window is the byte range that a command asked for. Its edges could cut a
// secret, so the server is asked for a margin more, which is masked and dropped.
type window struct {
	first, last int64 // inclusive; unset for a suffix
	suffix      int64 // the number of bytes from the end, or 0
	margin      int64
}

// farthest is beyond any body, and leaves room to add a margin.
const farthest = math.MaxInt64 / 2

// widenRange rewrites the range of r, and returns nil if it has none now.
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
		// Such as several ranges. Any server may answer those with the whole body.
		r.Header.Del(name)
		return nil
	}
	r.Header.Set(name, text)
	return w
}

// position returns -1 for what is not a number.
func position(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return -1
	}
	return min(int64(n), farthest)
}

// inBytes reports whether res is a part that may end anywhere. APIs also page
// through whole items with 206.
func inBytes(res *http.Response) bool {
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
	switch last = min(last, end); {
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

// discarded is empty, but reads up to n bytes of r first. A response that was
// read to its end has its trailers, and leaves its connection fit for another.
type discarded struct {
	r io.Reader
	n int64
}

func (d discarded) Read([]byte) (int, error) {
	_, _ = io.CopyN(io.Discard, d.r, d.n)
	return 0, io.EOF
}
