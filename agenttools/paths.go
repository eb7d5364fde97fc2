package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const (
	maxPath     = 4095
	maxSymlinks = 40
)

func checkPath(name string) error {
	switch {
	case name == "":
		return errors.New("path is empty; give a file's path, absolute or relative to the workspace even after a cd")
	case len(name) > maxPath:
		return fmt.Errorf("the path %s is too long; the limit is %d bytes", briefPath(name), maxPath)
	case strings.Contains(name, "\x00"):
		return fmt.Errorf("the path %s holds a NUL; leave it out", briefPath(name))
	}
	return nil
}

// showPath quotes a path that could otherwise pass for more lines, or is not text.
func showPath(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

// briefPath is showPath for an error, which has to stay short.
func briefPath(name string) string {
	if name = showPath(name); len(name) > 200 {
		return strings.ToValidUTF8(name[:80]+"…"+name[len(name)-80:], "")
	}
	return name
}

// resolve returns the absolute path, without symlinks, that name leads to or would be created at.
// Unless follow is set, a symlink at the end stands for itself.
func (s *Set) resolve(ctx context.Context, name string, follow bool) (resolved string, err error) {
	if err := checkPath(name); err != nil {
		return "", err
	}
	err = s.inner.FileCall(ctx, "open", name, func(ctx context.Context, rest string) error {
		resolved = filepath.ToSlash(s.session.Workdir())
		restart := func(name string) string {
			if path.IsAbs(name) || filepath.IsAbs(name) {
				volume := filepath.VolumeName(name)
				resolved, name = volume+"/", name[len(volume):]
			}
			return filepath.ToSlash(name)
		}
		exists, links := true, 0
		for rest = restart(rest); rest != ""; {
			var part string
			part, rest, _ = strings.Cut(rest, "/")
			next := path.Join(resolved, part)
			if part == ".." {
				exists = true
			}
			if !exists || part == "" || part == "." || part == ".." || rest == "" && !follow {
				resolved = next
				continue
			}
			info, err := s.inner.Backend.Lstat(ctx, next)
			if err != nil && !errors.As(err, new(*fs.PathError)) {
				return err
			}
			if exists = err == nil; !exists || info.Mode.Type() != fs.ModeSymlink {
				resolved = next
				continue
			}
			target, err := s.inner.Backend.Readlink(ctx, next)
			if links++; links > maxSymlinks {
				return &fs.PathError{Op: "open", Path: name, Err: syscall.ELOOP}
			}
			if err != nil || pathname.Within(next, "/proc") {
				// An earlier guest cannot say, and /proc's symlinks are not paths. Both are left to the kernel.
				resolved = strings.TrimSuffix(next+"/"+rest, "/")
				return nil
			}
			rest = strings.TrimSuffix(restart(target)+"/"+rest, "/")
		}
		return nil
	})
	return resolved, err
}

// maskOver returns the mask at or above a resolved path, or nil.
func (s *Set) maskOver(ctx context.Context, resolved string) *view.Mask {
	masks, _ := s.inner.Backend.Masks(ctx) // without them the call is only less well explained
	for _, mask := range masks {
		if !pathname.Within(resolved, mask.Path) {
			continue
		}
		if mask.Edited {
			return &mask
		}
		// The host may have replaced the masked file, or something may be granted beneath the mask.
		// So the nearest path that exists has to be the mask itself.
		at := resolved
		info, err := s.inner.Backend.Stat(ctx, at)
		for err != nil && at != mask.Path {
			at = path.Dir(at)
			info, err = s.inner.Backend.Stat(ctx, at)
		}
		if at == mask.Path && (err != nil || info.Mode.IsDir() || info.Size == 0) {
			return &mask
		}
	}
	return nil
}

// describeMask says why a path is masked. It names no setting, since a model cannot change one.
func describeMask(name string, mask *view.Mask) string {
	why := "the sandbox's policy hides it"
	switch {
	case mask.Edited:
		why = "it is shown without the secrets that it holds"
	case mask.Implied:
		why = "the sandbox hides it, as it may hold secrets"
	}
	return fmt.Sprintf("%s is masked: %s", briefPath(name), why)
}

func errMasked(name string, mask *view.Mask) error {
	return &advised{describeMask(name, mask) + "; it cannot be read or changed here, so ask the user if you need that", fs.ErrPermission}
}

// advised is an error in words for a model, which still matches its cause.
type advised struct {
	text  string
	cause error
}

func (e *advised) Error() string { return e.text }
func (e *advised) Unwrap() error { return e.cause }

// explain words the error of a file call for a model. verb is what was to be done, such as "read".
func (s *Set) explain(ctx context.Context, verb, name string, err error) error {
	failed, ok := errors.AsType[*fs.PathError](err)
	if !ok || ctx.Err() != nil || errors.Is(err, sandbox.ErrClosed) || errors.As(err, new(*advised)) {
		return err
	}
	advice := ""
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		if resolved, err := s.resolve(ctx, name, true); err == nil {
			if mask := s.maskOver(ctx, resolved); mask != nil {
				return &advised{errMasked(name, mask).Error(), failed}
			}
		}
		advice = "the file's mode or the sandbox forbids it; use another path, or ask the user"
		if errors.Is(err, fs.ErrNotExist) {
			advice = s.adviseMissing(ctx, name)
		}
	case errors.Is(err, syscall.EISDIR):
		advice = "give the path of a file; glob lists those in a directory"
	case errors.Is(err, syscall.ENOTDIR):
		advice = "a part of the path is a file; check it with glob"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		advice = "delete files that are not needed, and try again"
	case errors.Is(err, syscall.EFBIG), errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.ENXIO):
		advice = "use a shell command for it"
	}
	text := fmt.Sprintf("cannot %s %s: %.200s; %s", verb, briefPath(name), failed.Err, cmp.Or(advice, "check the path"))
	return &advised{text, err}
}

// adviseMissing names a file beside the missing one that differs only in case or extension.
func (s *Set) adviseMissing(ctx context.Context, name string) string {
	dir, base := path.Split(name)
	stem := func(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
	entries, _ := s.session.ReadDir(ctx, dir+".")
	for _, entry := range entries {
		if entry.Name() == base {
			return "it is a symlink that leads nowhere"
		}
	}
	for _, entry := range entries {
		if want := stem(strings.TrimSpace(base)); want != "" && strings.EqualFold(stem(entry.Name()), want) {
			return fmt.Sprintf("did you mean %s?", briefPath(dir+entry.Name()))
		}
	}
	if path.IsAbs(name) {
		return "look for it with glob"
	}
	return fmt.Sprintf("a relative path starts at %s, wherever the shell is; look for it with glob", briefPath(s.session.Workdir()))
}
