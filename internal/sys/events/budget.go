package events

import "time"

// A Budget admits Burst events at once, and PerSecond in the long run.
const (
	Burst     = 5000
	PerSecond = 500
)

// Budget limits the rate of one kind of event, since a command could otherwise fill the host's
// disk through a log. The zero value is full. It is not safe for concurrent use.
type Budget struct {
	full time.Time // when all that was spent will have come back
}

// Spend reports whether one more event may pass.
func (b *Budget) Spend(now time.Time) bool {
	const each = time.Second / PerSecond
	if b.full.Before(now) {
		b.full = now
	}
	if b.full.Sub(now) >= Burst*each {
		return false
	}
	b.full = b.full.Add(each)
	return true
}
