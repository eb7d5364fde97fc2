package events

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// newQueue returns a queue of numbers, in which -n reports the loss of n.
func newQueue(before func(int)) (*Queue[int], *[]int) {
	got := new([]int)
	return &Queue[int]{
		Observe: func(e int) {
			before(e)
			*got = append(*got, e)
		},
		Lost: func(n int) int { return -n }, StandsFor: func(e int) int { return max(-e, 1) }, Panicked: func() {},
	}, got
}

func later() time.Time { return time.Now().Add(time.Minute) }

// stuck returns a queue whose observer has taken the event 0, and waits for release.
func stuck() (q *Queue[int], got *[]int, release func()) {
	entered, released := make(chan struct{}), make(chan struct{})
	q, got = newQueue(func(e int) {
		if e == 0 {
			close(entered)
			<-released
		}
	})
	q.Put(0, Vital, 0)
	<-entered
	return q, got, func() { close(released) }
}

func TestAFloodLeavesRoomAndIsCounted(t *testing.T) {
	q, got, release := stuck()
	want := []int{0}
	for i := 1; i <= capacity; i++ {
		q.Put(i, Refusal, 0)
		if i <= capacity/2 {
			want = append(want, i)
		}
	}
	q.Put(-10, Refusal, 0)
	q.Put(1, Vital, 0)
	q.Put(2, Vital, capacity<<10)
	release()
	if lost := q.Flush(later()); lost != 0 || !slices.Equal(*got, append(want, -capacity/2-10, 1, -1)) {
		t.Errorf("lost %d; got %d events, which end in %v", lost, len(*got), (*got)[len(*got)-4:])
	}
}

func TestFlushGivesUp(t *testing.T) {
	q, got, release := stuck()
	q.Put(1, Vital, 0)
	q.Put(2, Vital, 0)
	if lost := q.Flush(time.Now()); lost != 2 {
		t.Errorf("lost %d", lost)
	}
	release()
	if q.Flush(later()); !slices.Equal(*got, []int{0, -2}) {
		t.Errorf("got %v", *got)
	}
}

func TestAnObserverThatDoesNotReturnMissesOneEvent(t *testing.T) {
	q, got := newQueue(func(e int) {
		switch e {
		case 2:
			panic("two")
		case 4:
			runtime.Goexit()
		}
	})
	for i := range 5 {
		q.Put(i+1, Vital, 0)
	}
	if q.Flush(later()); !slices.Equal(*got, []int{1, -1, 3, -1, 5}) {
		t.Errorf("got %v", *got)
	}
}

func TestBudget(t *testing.T) {
	var b Budget
	now := time.Now()
	for _, c := range []struct {
		after time.Duration
		want  int
	}{{0, Burst}, {time.Second, PerSecond}, {time.Hour, Burst}} {
		spent := 0
		for b.Spend(now.Add(c.after)) {
			spent++
		}
		if spent != c.want {
			t.Errorf("after %v: %d, want %d", c.after, spent, c.want)
		}
	}
}

func TestMasks(t *testing.T) {
	m := NewMasks([]string{"KEY=s3/c+t", "KEY=s3%2Fc%2Bt", "EMPTY="}, []string{"CI=1", "SHORT=password", "LONG=password-too"}).WithVariables([]string{"A=earlier value"}).WithVariables([]string{"B=later\nvalue"})
	for text, want := range map[string]string{
		"a s3/c+t, s3%2Fc%2Bt":                   "a [$KEY], [$KEY]",
		"1 password-too password":                "1 [$LONG] [$SHORT]",
		"earlier value; later\nvalue":            "[$A]; [$B]",
		"git clone https://tok@a.test/r; ls":     "git clone https://[redacted]@a.test/r; ls",
		"postgres://me:p@ss@db/x":                "postgres://[redacted]@db/x",
		"https://me:ab/cd@a.test/":               "https://[redacted]@a.test/",
		"curl 'http://a.test/p?a=1&b=2' -o f":    "curl 'http://a.test/p?[redacted]' -o f",
		"http://a.test/?bare http://a.test/#t=1": "http://a.test/?[redacted] http://a.test/#[redacted]",
		"curl a.test/p?key=1":                    "curl a.test/p?[redacted]",
		"https://a.test:8080/@scope/p me@b.test": "https://a.test:8080/@scope/p me@b.test",
		"ls a?.go; [ $? = 0 ]; x=${y:?z} # note": "ls a?.go; [ $? = 0 ]; x=${y:?z} # note",
	} {
		if got := m.Hide(text); got != want {
			t.Errorf("%q\n got %q\nwant %q", text, got, want)
		}
	}
	if got := m.HideAll([]string{"ab", "c password", "d"}, 8); !slices.Equal(got, []string{"ab", "c [$S…"}) {
		t.Errorf("cut to %q", got)
	}
}

const line = `{"version":1,"kind":"open"}`

func TestLogAppendsWholeLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	torn := line + "\n" + line[:9]
	if err := os.WriteFile(path, []byte(torn), 0o644); err != nil {
		t.Fatal(err)
	}
	l, err := OpenLog(path)
	if err != nil {
		t.Fatal(err)
	}
	l.Write([]byte(line))
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	l.Write([]byte(line))
	got, _ := os.ReadFile(path)
	if info, _ := os.Stat(path); string(got) != torn+"\n"+strings.Repeat(line+"\n", 2) || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("mode %v, content %q", info.Mode(), got)
	}
}

func TestLogLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"text": "alias ll='ls -l'\n", "data": `{"version":1,"name":"x"}`, "target": "", "linked": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	refused := []string{"text", "data", ".", "missing/log"}
	if runtime.GOOS != "windows" {
		if os.Symlink("target", dir+"/symlink") != nil || os.Link(dir+"/linked", dir+"/link") != nil {
			t.Fatal("cannot make the links")
		}
		refused = append(refused, "symlink", "link")
	}
	for _, name := range refused {
		if _, err := OpenLog(filepath.Join(dir, name)); err == nil {
			t.Errorf("%s was opened", name)
		}
	}
}
