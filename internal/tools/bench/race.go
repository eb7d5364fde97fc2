package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// contender is one way of doing the measured work.
type contender struct {
	name string
	run  func() error
}

// times holds each contender's durations, sorted.
type times map[string][]time.Duration

// quietTime is the pause before each timed run. It lets the previous contender's
// background work finish, such as the kernel destroying namespaces or a pool
// refilling.
const quietTime = 15 * time.Millisecond

// race times each contender n times after a warm-up, in a random order in each
// round, and prints the medians and 99th percentiles.
func race(n int, contenders ...contender) (times, error) { return racePrepared(n, nil, contenders...) }

// racePrepared is race with an untimed step before each run, by the contender's name.
func racePrepared(n int, prepare map[string]func() error, contenders ...contender) (times, error) {
	t := times{}
	for round := -min(n, 10)/2 - 1; round < n; round++ {
		for _, i := range rand.Perm(len(contenders)) {
			c := contenders[i]
			if step := prepare[c.name]; step != nil {
				if err := step(); err != nil {
					return nil, fmt.Errorf("before %s: %w", c.name, err)
				}
			}
			time.Sleep(quietTime)
			start := time.Now()
			if err := c.run(); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round >= 0 {
				t[c.name] = append(t[c.name], time.Since(start))
			}
		}
	}
	fmt.Printf("%-44s %12s %12s   (%d rounds)\n", "", "median ms", "p99 ms", n)
	for _, c := range contenders {
		slices.Sort(t[c.name])
		fmt.Printf("%-44s %12.3f %12.3f\n", c.name, t.at(c.name, 0.5), t.at(c.name, 0.99))
	}
	return t, nil
}

// at returns a quantile in milliseconds.
func (t times) at(name string, q float64) float64 {
	d := t[name]
	return d[int(q*float64(len(d)-1)+0.5)].Seconds() * 1000
}

// ratio prints a's time divided by b's, and whether that meets the target.
func (t times) ratio(a, b string, target float64) {
	atMost(fmt.Sprintf("%s / %s (p99 %.2f)", a, b, t.at(a, 0.99)/t.at(b, 0.99)), t.at(a, 0.5)/t.at(b, 0.5), target)
}

// added prints how much longer a takes than base, as a multiple of the time of the
// contender named unit.
func (t times) added(a, base, unit string, target float64) {
	atMost(fmt.Sprintf("(%s - %s) / %s", a, base, unit), (t.at(a, 0.5)-t.at(base, 0.5))/t.at(unit, 0.5), target)
}

// throughput prints a's speed divided by b's. Both must do the same work.
func (t times) throughput(a, b string, target float64) {
	speed := t.at(b, 0.5) / t.at(a, 0.5)
	verdict(fmt.Sprintf("throughput of %s / %s", a, b), speed, "at least", target, speed >= target)
}

func atMost(what string, value, target float64) {
	verdict(what, value, "at most", target, value <= target)
}

func verdict(what string, value float64, bound string, target float64, met bool) {
	word := "MISSED"
	if met {
		word = "met"
	}
	fmt.Printf("  %6.2f  %-6s  %-8s %-5g %s\n", value, word, bound, target, what)
}
