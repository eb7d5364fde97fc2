package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress is a bar of bytes on standard error. It shows only on a terminal,
// and only once there is something to report.
type progress struct {
	label string
	bar   *progressbar.ProgressBar
}

func newProgress(label string) *progress { return &progress{label: label} }

// set takes a total of 0 or less for one that is not known.
func (p *progress) set(done, total int64) {
	if total <= 0 {
		total = -1
	}
	if p.bar == nil {
		if !isTerminal(os.Stderr) {
			return
		}
		// A line that wraps cannot be drawn over.
		label := []rune(printable(p.label))
		if over := len(label) - 24; over > 0 {
			label = append([]rune("…"), label[over+1:]...)
		}
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(string(label)),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	if total > 0 && total != p.bar.GetMax64() {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
}

// finish takes the bar off the screen.
func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
