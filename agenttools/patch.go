package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/patch"
)

// ApplyPatchArgs are the arguments of [Set.ApplyPatch].
type ApplyPatchArgs struct {
	Patch string `json:"patch" jsonschema:"a unified diff, or a patch that starts with *** Begin Patch"`
}

// ApplyPatch adds, changes, moves and deletes files as a unified diff says, or a patch in OpenAI's
// format. It changes all of them or none. The reply lists them.
//
// A hunk is found by its lines, so its numbers may be wrong or missing. One that fits several places
// equally is an error. A patch has at most 16 MiB and 1,000 files.
func (s *Set) ApplyPatch(ctx context.Context, args ApplyPatchArgs) (Reply, error) {
	files, err := patch.Parse(args.Patch)
	if err != nil {
		return Reply{}, err
	}
	var paths []string
	for _, f := range files {
		for _, name := range append([]string{f.From, f.To}, f.Others...) {
			if name == "" || slices.Contains(paths, name) {
				continue
			}
			if err := checkPath(name); err != nil {
				return Reply{}, err
			}
			paths = append(paths, name)
		}
	}
	label := "apply_patch " + briefPath(paths[0])
	if len(files) > 1 {
		label += fmt.Sprintf(" and %d more", len(files)-1)
	}
	var p patcher
	notes, err := s.change(ctx, label, func(d *draft) error {
		p.draft = d
		for _, f := range files {
			if err := cmp.Or(ctx.Err(), p.apply(ctx, f)); err != nil {
				return fmt.Errorf("no file was changed: %w", err)
			}
		}
		if !slices.ContainsFunc(d.order, (*drafted).differs) {
			return errors.New("the patch leaves every file as it is; start the lines to remove with - and those to add with +")
		}
		return nil
	})
	if err != nil {
		return Reply{}, err
	}
	return p.reply(s.outputLimit, notes), nil
}

func (f *drafted) differs() bool {
	if f.old == nil || f.new == nil {
		return f.old != f.new
	}
	return f.old.text != f.new.text || f.old.mode != f.new.mode || f.new.from != f
}

// patcher makes a draft of a patch.
type patcher struct {
	*draft
	done  []string // a line for each file
	loose []string // where a hunk did not fit exactly
}

func (p *patcher) reply(limit int, notes []string) Reply {
	var text strings.Builder
	for i, line := range p.done {
		if text.Len()+len(line) > limit && i > 0 {
			notes = append(notes, fmt.Sprintf("%d more files were changed as the patch says", len(p.done)-i))
			break
		}
		text.WriteString(line + "\n")
	}
	if len(p.loose) > 0 {
		notes = append(notes, fmt.Sprintf("%d of the hunks fitted only with indentation or punctuation ignored, so check the added lines at %s",
			len(p.loose), strings.Join(p.loose[:min(len(p.loose), 5)], ", ")))
	}
	return Reply{Text: strings.TrimSuffix(text.String(), "\n"), Notes: notes}
}

func (p *patcher) apply(ctx context.Context, f patch.File) error {
	if f.From == "" {
		return p.add(ctx, f)
	}
	f = p.chooseName(ctx, f)
	// An edit goes through a symlink, and a move or a deletion takes the symlink itself.
	from, err := p.open(ctx, f.From, !f.Link && (f.From == f.To || f.Copy))
	if err != nil {
		return err
	}
	source := from.new
	if f.Copy && from.old != nil {
		source = from.old
	}
	switch {
	case source == nil && f.From == f.To && f.FromNothing():
		return p.add(ctx, f)
	case source == nil:
		return p.missing(ctx, from)
	case f.To == "":
		return p.remove(ctx, f, from)
	}
	result, err := p.patched(ctx, f, from, source)
	if err != nil {
		return err
	}
	if f.From == f.To {
		from.new = result
		p.done = append(p.done, "updated "+briefPath(f.To))
		return nil
	}
	verb := "moved"
	if f.Copy {
		if result.unread != nil {
			return p.set.explain(ctx, "copy", f.From, result.unread)
		}
		verb, result = "copied", &content{text: result.text, mode: result.mode}
	} else {
		from.new = nil
	}
	to, err := p.vacant(ctx, f.To)
	if err != nil {
		return err
	}
	to.new, to.unseen = result, from.unseen
	p.done = append(p.done, fmt.Sprintf("%s %s to %s", verb, briefPath(f.From), briefPath(f.To)))
	return nil
}

// chooseName takes the first reading of an unclear header that names a file.
func (p *patcher) chooseName(ctx context.Context, f patch.File) patch.File {
	if len(f.Others) == 0 {
		return f
	}
	for _, name := range append([]string{f.From}, f.Others...) {
		if found, err := p.open(ctx, name, true); err == nil && found.new != nil {
			if f.To != "" {
				f.To = name
			}
			f.From = name
			break
		}
	}
	return f
}

// vacant opens a path for a new file. A patch does not show what it would replace there.
func (p *patcher) vacant(ctx context.Context, name string) (*drafted, error) {
	f, err := p.open(ctx, name, false)
	if err == nil && f.new != nil {
		err = fmt.Errorf("%s exists already; update it, or delete it earlier in the patch, or use write_file", briefPath(name))
	}
	return f, err
}

func (p *patcher) add(ctx context.Context, f patch.File) error {
	to, err := p.vacant(ctx, f.To)
	if err != nil {
		return err
	}
	fresh := &content{mode: 0o666}
	if f.Link {
		fresh.mode = fs.ModeSymlink
	}
	if to.new, err = p.patched(ctx, f, to, fresh); err != nil {
		return err
	}
	p.done = append(p.done, "added "+briefPath(f.To))
	return nil
}

func (p *patcher) remove(ctx context.Context, f patch.File, from *drafted) error {
	if f.HasHunks() && (f.Link || !from.new.isLink()) {
		rest, err := p.patched(ctx, f, from, from.new)
		if err != nil {
			return err
		}
		if strings.TrimSpace(strings.TrimPrefix(rest.text, "\ufeff")) != "" {
			return fmt.Errorf("%s has lines that the patch does not delete; read it again, and list all of its lines or none", briefPath(f.From))
		}
	} else if from.unseen {
		return errUnseenEdit(f.From)
	}
	from.new, from.unseen = nil, false
	p.done = append(p.done, "deleted "+briefPath(f.From))
	return nil
}

// patched returns source, which is the content of at, with the hunks and the mode of f.
func (p *patcher) patched(ctx context.Context, f patch.File, at *drafted, source *content) (*content, error) {
	name, result := briefPath(at.name), *source
	if f.Link != source.isLink() && (f.HasHunks() || f.Mode != 0) {
		return nil, fmt.Errorf("%s is a symlink in only one of the patch and the sandbox; change it with a command", name)
	}
	if f.HasHunks() {
		text, err := p.text(ctx, at, source)
		if err != nil {
			return nil, err
		}
		text, loose, err := f.Apply(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if len(text) > sandbox.MaxReadFile {
			return nil, fmt.Errorf("%s would be over %d MiB; change it with a command", name, sandbox.MaxReadFile>>20)
		}
		if err := p.spend(len(text)); err != nil {
			return nil, err
		}
		for _, line := range loose {
			p.loose = append(p.loose, fmt.Sprintf("%s:%d", name, line))
		}
		result.text = text
	}
	// As for git, a mode says only whether a file is executable.
	switch {
	case f.Link && f.HasHunks():
		result.text, result.from = strings.TrimSuffix(result.text, "\n"), nil
	case f.Mode == 0o755 && result.mode&0o100 == 0:
		result.mode |= result.mode & 0o444 >> 2
	case f.Mode == 0o644:
		result.mode &^= 0o111
	}
	return &result, nil
}
