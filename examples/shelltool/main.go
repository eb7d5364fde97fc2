// Shelltool is the shell tool of a coding agent. Commands work on a copy-on-write
// view of a directory, and nothing is written there until a person has read the diff.
//
// Each argument stands for one tool call by a model. It is a script, or the word undo,
// which takes back the last script that is not yet undone:
//
//	go run ./examples/shelltool DIR 'echo hello > greeting' 'rm greeting' undo 'cat greeting'
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: shelltool DIR (SCRIPT | undo)...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, scripts []string, in io.Reader, out io.Writer) error {
	sb, err := sandbox.New(
		sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()),
		sandbox.WithToolchains(),
		sandbox.WithTimeout(2*time.Minute),
		sandbox.WithOutputLimit(16<<10), // more would waste the model's context
	)
	if err != nil {
		return err
	}
	defer sb.Close()

	// One session for the conversation, so that each call sees the last one's work.
	s, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	tool := &shell{session: s}
	defer tool.close()
	for _, script := range scripts {
		reply, err := tool.call(ctx, script)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "$ %s\n%s\n", visible(script), visible(reply))
	}
	return review(ctx, s, in, out)
}

// shell is the tool that the model calls.
type shell struct {
	session *sandbox.Session
	history []*sandbox.Checkpoint // the files before each script, oldest first
}

// call answers one tool call. A failed command is reported to the model, and is not
// an error.
func (sh *shell) call(ctx context.Context, script string) (string, error) {
	if script == "undo" {
		return sh.undo(ctx)
	}
	// The person may have saved a file since the last call.
	if err := sh.session.Sync(ctx); err != nil {
		return "", err
	}
	before, err := sh.session.Checkpoint(ctx)
	if err != nil {
		return "", err
	}
	sh.history = append(sh.history, before)

	cmd := sandbox.Shell(script)
	cmd.MergeOutput = true
	res, err := sh.session.Run(ctx, cmd)
	if err != nil {
		return "", err
	}
	var reply strings.Builder
	reply.Write(res.Stdout)
	if res.StdoutDropped > 0 {
		fmt.Fprintf(&reply, "[%d bytes left out of the middle]\n", res.StdoutDropped)
	}
	// A model that is told what the sandbox refused does not keep trying it.
	for _, d := range res.Denials {
		fmt.Fprintf(&reply, "[sandbox: %v]\n", d)
	}
	fmt.Fprintf(&reply, "[%s, code %d]\n", res.Reason, res.ExitCode)
	return reply.String(), nil
}

// undo puts the files back as they were before the last script.
func (sh *shell) undo(ctx context.Context) (string, error) {
	last := len(sh.history) - 1
	if last < 0 {
		return "[nothing to undo]\n", nil
	}
	before := sh.history[last]
	if err := sh.session.Restore(ctx, before); err != nil {
		return "", err
	}
	sh.history = sh.history[:last]
	return "[undone; background processes have ended]\n", before.Close()
}

func (sh *shell) close() {
	for _, checkpoint := range sh.history {
		checkpoint.Close()
	}
}

// review shows the changes, and applies them if the user agrees. Changes takes a
// snapshot, so a background process cannot alter them after the user has read them.
func review(ctx context.Context, s *sandbox.Session, in io.Reader, out io.Writer) error {
	changes, err := s.Changes(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	tracked := rootfs.SkipIgnored()
	n := len(changes.List(tracked))
	if n == 0 {
		fmt.Fprintln(out, "No changes.")
		return nil
	}
	var diff strings.Builder
	if err := changes.Diff(&diff, tracked); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\nApply %d changes? [y/N] ", visible(diff.String()), n)
	answer, _ := bufio.NewReader(in).ReadString('\n')
	if strings.TrimSpace(answer) != "y" {
		return nil
	}
	return changes.Apply(ctx, tracked)
}

// visible escapes control characters, which a command could use to hide lines of its
// diff from the reader.
func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
