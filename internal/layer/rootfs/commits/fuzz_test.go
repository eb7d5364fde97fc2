package commits

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

const identity = "a <a@example.test> 1 +0000"

// emptyRepository returns a repository whose HEAD is a branch without commits.
func emptyRepository(t testing.TB) *Repository {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "HEAD"), []byte("ref: refs/heads/main\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	r, err := Open(dir, dir)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func written(content []byte) File {
	return File{New: io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))}
}

// addObject adds a loose object to the work.
func addObject(w Work, kind gitdata.Kind, content string) gitdata.ID {
	object := gitdata.Object{Kind: kind, Content: []byte(content)}
	var file bytes.Buffer
	z, _ := zlib.NewWriterLevel(&file, zlib.NoCompression)
	_, _ = z.Write(append(object.Header(), content...))
	_ = z.Close()
	id := gitdata.SHA1.IDOf(object)
	w.Files["objects/"+id.Path()] = written(file.Bytes())
	return id
}

// FuzzPlan has the fuzzer write each kind of file that is parsed. Placeholders stand for the
// ids of the objects, which it could never guess.
func FuzzPlan(f *testing.F) {
	blob := gitdata.SHA1.IDOf(gitdata.Object{Kind: gitdata.Blob, Content: []byte("x")})
	index := gitdata.WriteIndex([]gitdata.IndexEntry{{Staged: gitdata.Staged{Path: "d/f", Mode: gitdata.ModeFile, ID: blob}}}, gitdata.SHA1)
	f.Add("100644 f\x00"+string(blob), "tree TREE\nauthor "+identity+"\ncommitter "+identity+"\n\nm\n",
		"object COMMIT\ntype commit\ntag v\ntagger "+identity+"\n\nm\n", "refs/heads/main", "COMMIT\n", "TAG refs/tags/v\n^COMMIT\n",
		strings.Repeat("0", 40)+" COMMIT "+identity+"\tm\n", index)
	r := emptyRepository(f)
	f.Fuzz(func(t *testing.T, tree, commit, tag, name, ref, packed, log string, index []byte) {
		w := Work{Files: map[string]File{}}
		addObject(w, gitdata.Blob, "x")
		ids := []string{"TREE", addObject(w, gitdata.Tree, tree).String()}
		fill := func(text string) string { return strings.NewReplacer(ids...).Replace(text) }
		ids = append(ids, "COMMIT", addObject(w, gitdata.Commit, fill(commit)).String())
		ids = append(ids, "TAG", addObject(w, gitdata.Tag, fill(tag)).String())
		maps.Copy(w.Files, map[string]File{
			name: written([]byte(fill(ref))), "logs/" + name: written([]byte(fill(log))),
		})
		w.Files["packed-refs"], w.Files["index"] = written([]byte(fill(packed))), written(index)

		objects := map[string]bool{}
		plan, err := r.Plan(t.Context(), w, func(path string, _ []byte) error {
			objects[path] = true
			return nil
		})
		if err != nil {
			return
		}
		for path, content := range plan {
			if !r.ComesBack(path) || !filepath.IsLocal(path) {
				t.Errorf("%q came back", path)
			}
			if v, err := parseRef(gitdata.SHA1, content); strings.HasPrefix(path, "refs/") && (err != nil || v.id != "" && !objects["objects/"+v.id.Path()]) {
				t.Errorf("%s holds %q, and the objects are %v", path, content, objects)
			}
		}
		entries, ok := gitdata.IndexEntries(plan["index"], gitdata.SHA1, nil)
		if !ok && plan["index"] != nil {
			t.Error("the new index cannot be read")
		}
		for _, e := range entries {
			if !filepath.IsLocal(e.Path) || strings.Contains("/"+e.Path+"/", "/.git/") || !objects["objects/"+e.ID.Path()] {
				t.Errorf("the index has %+v", e.Staged)
			}
		}
	})
}

// A few trees that each name the next many times stand for more files than any disk holds.
func TestATreeThatExpandsWithoutEndIsRefused(t *testing.T) {
	w := Work{Files: map[string]File{}}
	id, mode := addObject(w, gitdata.Blob, "x"), "100644"
	for range 20 {
		var tree strings.Builder
		for _, name := range "abcdefghijklmnopqrstuvwxyz" {
			tree.WriteString(mode + " " + string(name) + "\x00" + string(id))
		}
		id, mode = addObject(w, gitdata.Tree, tree.String()), "40000"
	}
	m := &merger{Repository: emptyRepository(t), Work: w}
	h, err := m.newHistory(t.Context(), func(string, []byte) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	h.budget = maxBlob + 4<<20
	if err := h.need(id, gitdata.Tree); !errors.Is(err, errTooMuch) {
		t.Errorf("got %v", err)
	}
}
