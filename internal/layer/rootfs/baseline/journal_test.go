package baseline

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var sampleRecord = Record{State: State{TypeFile | 0o644, 3, hashOf([]byte("one"))}, Stamp: Stamp{1, 2, 3}, Placed: true}

func sampleJournal(t testing.TB) (name string) {
	name = filepath.Join(t.TempDir(), Journal)
	b := New()
	b.Attach(name, nil)
	b.Keep("d/f", sampleRecord.Hash, []byte("one"))
	b.Set("d/f", sampleRecord)
	b.SetSince(time.Unix(0, 7))
	must(t, b.Flush())
	return name
}

// Sessions on users' disks hold these bytes. A change needs a new format version.
func TestJournalFormat(t *testing.T) {
	const hash = "87bcf6ba10a8c4bb3980579b09c56bf9772dfe0ee4d35a3827f56cfe4e6f2f77"
	want := strings.Join([]string{
		"02" + "00000027" + hash + "00000003" + "6f6e65",
		"01" + "0000004e" + "000081a4" + "0000000000000003" + hash,
		"0000000000000001" + "0000000000000002" + "0000000000000003" + "000001" + "00000003" + "642f66",
		"03" + "00000008" + "0000000000000007",
	}, "")
	data, err := os.ReadFile(sampleJournal(t))
	must(t, err)
	if got := hex.EncodeToString(data); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestJournalSurvivesACrashAtAnyByte(t *testing.T) {
	whole, err := os.ReadFile(sampleJournal(t))
	must(t, err)
	tails := [][]byte{make([]byte, 100)} // as a power cut leaves
	for cut := range len(whole) {
		tails = append(tails, whole[:cut])
	}
	for _, tail := range tails {
		name := filepath.Join(t.TempDir(), Journal)
		must(t, os.WriteFile(name, slices.Concat(whole, tail), 0o600))
		must(t, Repair(name))
		b, err := Load([]string{name})
		must(t, err)
		b.Attach(name, nil)
		b.Set("later", Record{Unknown: true})
		must(t, b.Flush())

		b, err = Load([]string{name})
		must(t, err)
		first, _ := b.Own("d/f")
		later, _ := b.Own("later")
		content := ""
		b.Contents(map[owner.Hash]bool{first.Hash: true}, []string{name}, func(_ owner.Hash, data []byte) { content = string(data) })
		if first != sampleRecord || !later.Unknown || content != "one" || b.Since().UnixNano() != 7 {
			t.Fatalf("with the tail %x: got %v, %v, %q and %v", tail, first, later, content, b.Since())
		}
	}
}

func TestForksDoNotShareWrites(t *testing.T) {
	first := New()
	first.Set("d/f", sampleRecord)
	second := first.Fork()
	first.Set("d/f", Record{})
	second.Set("d/g", sampleRecord)
	if r, _ := second.Own("d/f"); r != sampleRecord {
		t.Errorf("the fork has %v", r)
	}
	if _, known := first.Own("d/g"); known {
		t.Error("the original has the fork's record")
	}
}

func TestLookup(t *testing.T) {
	b := New()
	b.Set("absent", Record{})
	b.Set("merged", Record{State: State{Mode: TypeDir}})
	b.Set("whole", Record{State: State{Mode: TypeDir}, Whole: true})
	for name, want := range map[string]bool{"other": false, "merged/f": false, "absent/d/f": true, "whole/d/f": true} {
		if r, known := b.Lookup(name); known != want || r.Exists() {
			t.Errorf("%s: got %v and %t, want no file and %t", name, r, known, want)
		}
	}
}

func FuzzJournal(f *testing.F) {
	whole, err := os.ReadFile(sampleJournal(f))
	must(f, err)
	f.Add(whole)
	f.Fuzz(func(t *testing.T, data []byte) {
		name := filepath.Join(t.TempDir(), Journal)
		must(t, os.WriteFile(name, data, 0o600))
		b, err := Load([]string{name})
		if err != nil {
			return
		}
		for dir := range b.dirs {
			if strings.HasPrefix(dir+"/", "../") || strings.HasPrefix(dir, "/") {
				t.Errorf("a record lies in %q", dir)
			}
		}
		b.Contents(map[owner.Hash]bool{sampleRecord.Hash: true}, []string{name}, func(_ owner.Hash, content []byte) {
			if string(content) != "one" {
				t.Errorf("got the content %q", content)
			}
		})
	})
}
