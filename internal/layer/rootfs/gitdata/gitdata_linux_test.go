package gitdata

import (
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// run runs a script that uses git, and returns the words that it prints.
func run(t *testing.T, dir, script string) []string {
	t.Helper()
	testenv.Program(t, "git")
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "EMAIL=t@example.test", "GIT_AUTHOR_NAME=t", "GIT_COMMITTER_NAME=t"}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return strings.Fields(string(out))
}

func storeOf(dir string, format Format) *Store {
	return &Store{Dir: dir + "/.git/objects", Format: format, Budget: new(Budget(64 << 20)), Open: os.Open}
}

func TestBlobsAreFoundWhereverGitKeepsThem(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for name, format := range map[string]Format{"sha1": SHA1, "sha256": SHA256} {
		dir := t.TempDir()
		ids := run(t, dir, `git init -q --object-format=`+name+`
			for i in 1 2 3 4 5 6; do seq $i ${i}0000 | tee ../v$i >f; git add f; git commit -qm $i; git rev-parse :f; done`)
		for _, step := range []struct{ name, script string }{
			{"loose", `true`},
			{"deltas by offset", `git repack -qadf; git verify-pack -s .git/objects/pack/*.idx | grep chain`},
			{"deltas by id", `git -c repack.useDeltaBaseOffset=false repack -qadf`},
			{"large offsets", `rm .git/objects/pack/*.idx; git index-pack --index-version=2,12 .git/objects/pack/*.pack`},
			{"an alternate", `mv .git/objects .git/other; mkdir -p .git/objects/info; echo ../other >.git/objects/info/alternates`},
		} {
			run(t, dir, step.script)
			for i, text := range ids {
				id, _ := hex.DecodeString(text)
				want, _ := os.ReadFile(dir + "/../v" + string(rune('1'+i)))
				if got, ok := storeOf(dir, format).Blob(id); !ok || len(want) == 0 || !bytes.Equal(got, want) {
					t.Errorf("%s, %s: version %d has %d bytes (%v), want %d", name, step.name, i+1, len(got), ok, len(want))
				}
			}
		}
	}
}

func deflated(content string) []byte {
	var out bytes.Buffer
	z := zlib.NewWriter(&out)
	_, _ = z.Write([]byte(content))
	_ = z.Close()
	return out.Bytes()
}

func TestOnlyTheRightContentCounts(t *testing.T) {
	dir := t.TempDir()
	text := run(t, dir, `git init -q; printf hunter2 | git hash-object -w --stdin`)[0]
	id, _ := hex.DecodeString(text)
	name := dir + "/.git/objects/" + text[:2] + "/" + text[2:]
	for object, holds := range map[string]bool{
		"blob 7\x00hunter2": true, "blob 7\x00guessed": false, "blob 99999999999\x00hunter2": false, "tree 7\x00hunter2": false, "": false,
	} {
		_ = os.Remove(name)
		if err := os.WriteFile(name, deflated(object), 0o644); err != nil {
			t.Fatal(err)
		}
		store := storeOf(dir, SHA1)
		if _, ok := store.Blob(id); ok != holds {
			t.Errorf("%q: found %v", object, ok)
		}
		*store.Budget = stepCost
		if _, ok := store.Blob(id); ok {
			t.Errorf("%q: found beyond the budget", object)
		}
	}
}

func TestIndexFormats(t *testing.T) {
	for name, format := range map[string]Format{"sha1": SHA1, "sha256": SHA256} {
		for _, version := range []string{"2", "4"} {
			dir := t.TempDir()
			run(t, dir, `git init -q --object-format=`+name+`; mkdir d; echo 1 | tee d/a d/b d/c d/new; git add d/?; git commit -qm x
				git update-index --index-version `+version+`; git update-index --skip-worktree d/b; git add -N d/new; rm d/a d/b d/c`)
			index, _ := os.ReadFile(dir + "/.git/index")
			var entries []Entry
			ok := ReadIndex(index, format, func(_ []byte, e Entry) { entries = append(entries, e) })
			if !ok || len(entries) != 4 || !entries[0].IsFile() || entries[0].Unchecked || !entries[1].Unchecked || !entries[3].Pending {
				t.Fatalf("%s, version %s: %+v, %v", name, version, entries, ok)
			}
			if err := os.WriteFile(dir+"/.git/index", AssumeUnchanged(index, format, entries[:1]), 0o644); err != nil {
				t.Fatal(err)
			}
			if got := run(t, dir, `git fsck >&2; git diff --no-renames --name-only`); !slices.Equal(got, []string{"d/c", "d/new"}) {
				t.Errorf("%s, version %s: git sees changes in %q", name, version, got)
			}
		}
	}
}

func TestSplitIndex(t *testing.T) {
	dir := t.TempDir()
	want := run(t, dir, `git init -q; git config splitIndex.maxPercentChange 100; seq 100 499 | xargs touch; git add .; git update-index --split-index
		git rm -qf 1?? 2?? 301; echo edit | tee 302 4?? new >/dev/null; git add .; git ls-files -s | awk '{ print $4 ":" $2 }'`)
	beside := func(name string) []byte {
		data, _ := os.ReadFile(dir + "/.git/" + name)
		return data
	}
	var got []string
	ok := ReadWholeIndex(beside("index"), SHA1, beside, func(name []byte, e Entry) { got = append(got, string(name)+":"+hex.EncodeToString(e.ID)) })
	if slices.Sort(got); !ok || !slices.Equal(got, want) {
		t.Errorf("%d entries (%v), which differ from git's %d", len(got), ok, len(want))
	}
	if ReadIndex(beside("index"), SHA1, func([]byte, Entry) {}) {
		t.Error("half of a split index passes for the whole")
	}
}

func FuzzIndex(f *testing.F) {
	entry := strings.Repeat("\x00", 61) + "\x01"
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + entry + "a\x00"))
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x02" + entry + "\x00a\x00" + entry + "\x01b\x00"))
	f.Fuzz(func(t *testing.T, index []byte) {
		half := func(string) []byte { return index[len(index)/2:] }
		ReadWholeIndex(index, SHA1, half, func(name []byte, _ Entry) {
			if len(name) == 0 || len(name) > min(len(index), maxName) {
				t.Errorf("a name of %d bytes", len(name))
			}
		})
	})
}

func FuzzPack(f *testing.F) {
	blob := append([]byte{byte(Blob)<<4 | 3}, deflated("abc")...)
	delta := deflated("\x03\x03\x90\x02\x01z")
	f.Add(slices.Concat(blob, []byte{kindOffsetDelta<<4 | 6, byte(len(blob))}, delta), int64(len(blob)))
	f.Add(slices.Concat([]byte{kindOffsetDelta<<4 | 6, 0}, delta), int64(0)) // its own base
	f.Fuzz(func(t *testing.T, pack []byte, offset int64) {
		const budget = 1 << 20
		store := &Store{Format: SHA1, Budget: new(Budget(budget))}
		object, _ := store.unpack(bytes.NewReader(pack), bytes.NewReader(pack), offset)
		content := object.Content
		if spent := budget - int(*store.Budget); len(content) > spent || spent > budget {
			t.Errorf("%d bytes came of spending %d", len(content), spent)
		}
	})
}
