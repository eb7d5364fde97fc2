package einotools

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/cloudwego/eino/adk/filesystem"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
)

// eino's results have no way to say that they were cut, so more than this is an error.
const (
	maxBytes   = 8 << 20
	maxResults = 10_000
)

// Backend is eino's file system and shell inside a session. A relative path starts at the session's
// working directory. Each call first takes in the host's edits, and [agenttools.Set.Undo] takes back
// what it changes.
//
// A call that would return more than 8 MiB of text, or 10,000 results, fails instead.
type Backend struct{ set *agenttools.Set }

var (
	_ filesystem.Backend = (*Backend)(nil)
	_ filesystem.Shell   = (*Backend)(nil)
)

// NewBackend returns the backend over a set's session.
func NewBackend(set *agenttools.Set) *Backend { return &Backend{set} }

// LsInfo lists a directory's entries by name. For a file it lists that file.
func (b *Backend) LsInfo(ctx context.Context, req *filesystem.LsInfoRequest) ([]filesystem.FileInfo, error) {
	path := cmp.Or(req.Path, ".")
	// Only the set may take in the host's edits, and it does so even for a read that fails.
	_ = b.checkText(ctx, ".")
	info, err := b.set.Session().Stat(ctx, path)
	if err != nil {
		return nil, describe(path, err)
	}
	if !info.IsDir() {
		return []filesystem.FileInfo{fileInfo(info.Name(), info)}, nil
	}
	entries, err := b.set.Session().ReadDir(ctx, path)
	if err != nil {
		return nil, describe(path, err)
	}
	if len(entries) > maxResults {
		return nil, fmt.Errorf("the directory has %d entries, and the limit is %d; use glob with a pattern", len(entries), maxResults)
	}
	var infos []filesystem.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, fileInfo(entry.Name(), info))
		}
	}
	return infos, nil
}

func fileInfo(path string, info fs.FileInfo) filesystem.FileInfo {
	return filesystem.FileInfo{Path: path, IsDir: info.IsDir(), Size: info.Size(), ModifiedAt: info.ModTime().UTC().Format(time.RFC3339Nano)}
}

// describe shortens the error of a session's file call, which repeats a path of any length.
func describe(path string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%.200q: %w", path, failed.Err)
	}
	return err
}

// checkText takes in the host's edits, and refuses a file that is not text.
func (b *Backend) checkText(ctx context.Context, path string) error {
	_, err := b.set.ReadFile(ctx, agenttools.ReadFileArgs{Path: path, Lines: 1})
	return err
}

// Read returns lines of a text file, and reads no further than the last. If req.Limit cuts the
// file short, the last line has no newline.
func (b *Backend) Read(ctx context.Context, req *filesystem.ReadRequest) (*filesystem.FileContent, error) {
	if err := b.checkText(ctx, req.FilePath); err != nil {
		return nil, err
	}
	text, err := b.lines(ctx, req.FilePath, req.Offset, req.Limit)
	if err != nil {
		return nil, err
	}
	return &filesystem.FileContent{Content: text}, nil
}

// lines returns count lines from the line first, or all the rest if count is below 1.
func (b *Backend) lines(ctx context.Context, path string, first, count int) (string, error) {
	file, err := b.set.Session().Open(ctx, path)
	if err != nil {
		return "", describe(path, err)
	}
	defer file.Close()
	var text strings.Builder
	reader := bufio.NewReaderSize(file, 64<<10)
	first = max(first, 1)
	for number := 1; count < 1 || number-first < count; {
		part, err := reader.ReadSlice('\n')
		if number >= first {
			text.Write(part)
		}
		switch {
		case text.Len() > maxBytes:
			return "", fmt.Errorf("those lines of %.200q are over %d MiB; ask for fewer, or use a command", path, maxBytes>>20)
		case err == nil:
			number++
		case errors.Is(err, io.EOF):
			return text.String(), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return "", describe(path, err)
		}
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}

// Write creates a file, with its directories, or replaces its text.
func (b *Backend) Write(ctx context.Context, req *filesystem.WriteRequest) error {
	_, err := b.set.WriteFile(ctx, agenttools.WriteFileArgs{Path: req.FilePath, Content: req.Content})
	return err
}

// Edit replaces a piece of a file's text, and keeps the file's line ends.
func (b *Backend) Edit(ctx context.Context, req *filesystem.EditRequest) error {
	_, err := b.set.EditFile(ctx, agenttools.EditFileArgs{Path: req.FilePath, OldText: req.OldString, NewText: req.NewString, ReplaceAll: req.ReplaceAll})
	return err
}

// Execute runs a command in the set's shell. Output holds both streams, and then notes in brackets if
// there is more to say than the exit code, such as what the sandbox refused. A command that is still
// running, as a job, has no ExitCode.
func (b *Backend) Execute(ctx context.Context, req *filesystem.ExecuteRequest) (*filesystem.ExecuteResponse, error) {
	out, err := b.set.Shell(ctx, agenttools.ShellArgs{Command: req.Command, Background: req.RunInBackendGround})
	if err != nil {
		return nil, err
	}
	response := &filesystem.ExecuteResponse{Truncated: out.Dropped > 0}
	if out.Result != nil {
		response.ExitCode = &out.Result.ExitCode
		if out.Result.Reason == sandbox.Exited {
			// The last note gives the exit code, which eino words by itself.
			out.Notes = out.Notes[:max(len(out.Notes)-1, 0)]
		}
	}
	response.Output = out.String()
	return response, nil
}
