package main

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	copying "github.com/sandbox/sandbox/internal/sys/progress"
)

// progress is a progress bar on standard error. It appears only on a terminal, and
// only after the first call of set.
type progress struct {
	label string
	bar   *progressbar.ProgressBar
}

func newProgress(label string) *progress { return &progress{label: label} }

// set updates the bar. A total of 0 or less means that the total is unknown.
func (p *progress) set(done, total int64) {
	if total <= 0 {
		total = -1
	}
	if p.bar == nil {
		if !isTerminal(os.Stderr) {
			return
		}
		p.bar = newBar(os.Stderr, p.label, total)
	}
	if total > 0 && total != p.bar.GetMax64() {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
}

func newBar(w io.Writer, text string, total int64) *progressbar.ProgressBar {
	// Shorten the label, because the bar cannot redraw a line that has wrapped.
	label := []rune(printable(text))
	if over := len(label) - 24; over > 0 {
		label = append([]rune("…"), label[over+1:]...)
	}
	opts := []progressbar.Option{
		progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(string(label)),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100 * time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0),
	}
	if total < 0 {
		// Without a count, the bar is not drawn for a step that is a multiple of its width.
		opts = append(opts, progressbar.OptionShowCount())
	}
	return progressbar.NewOptions64(total, opts...)
}

// finish takes the bar off the screen.
func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

// longCopy is how long a copy runs before it gets a progress bar.
const longCopy = 300 * time.Millisecond

// showCopies returns a context under which the library's long copies show a
// progress bar, unless quiet is set.
func showCopies(ctx context.Context, quiet bool) context.Context {
	if quiet {
		return ctx
	}
	bar := newProgress("copying files")
	return copying.With(ctx, afterDelay(longCopy, func(at copying.Copy) {
		if at.Done {
			bar.finish()
		} else {
			bar.set(at.Bytes, 0)
		}
	}))
}

// afterDelay passes on a copy's reports once it has run for delay, and always its last.
func afterDelay(delay time.Duration, show copying.Func) copying.Func {
	var mu sync.Mutex // the MCP server's calls may copy at the same time
	var began time.Time
	return func(at copying.Copy) {
		mu.Lock()
		defer mu.Unlock()
		if began.IsZero() {
			began = time.Now()
		}
		if at.Done || time.Since(began) >= delay {
			show(at)
		}
		if at.Done {
			began = time.Time{}
		}
	}
}
