package dockerfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxText = 1 << 20                    // of a Dockerfile or a .dockerignore
	maxLine = bufio.MaxScanTokenSize - 2 // the parser's limit, less the newline
)

// recipe is a parsed Dockerfile.
type recipe struct {
	name    string
	escape  rune
	leading []*instructions.ArgCommand // the arguments before the first FROM
	stages  []*instructions.Stage
}

// readText reads a file as any editor may have saved it, and returns UTF-8 with plain
// newlines. The parser would keep carriage returns in here-documents, where they break scripts.
func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxText+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxText {
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxText>>20)
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it holds a NUL, so it is not text")
	}
	if bytes.IndexByte(text, '\n') < 0 {
		return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

// parse reads a Dockerfile, and rejects what is known to fail before any step has run.
func parse(name string, r io.Reader) (*recipe, error) {
	text, err := readText(r)
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(line) > maxLine {
			return nil, &Error{File: name, Line: i + 1, Err: fmt.Errorf("the line is over the limit of %d bytes", maxLine)}
		}
	}
	if frontend, _, at, ok := parser.DetectSyntax(text); ok && !isDockerfileFrontend(frontend) {
		return nil, &Error{File: name, Line: lineOf(at), Err: fmt.Errorf("syntax %.200q is not supported: only docker/dockerfile is", frontend)}
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		failure := &Error{File: name, Err: err}
		if located, ok := errors.AsType[*parser.LocationError](err); ok {
			failure.Line = lineOf(located.Locations[0])
		}
		return nil, failure
	}
	rec := &recipe{name: name, escape: parsed.EscapeToken}
	for _, node := range parsed.AST.Children {
		if err := rec.add(node); err != nil {
			return nil, &Error{File: name, Line: node.StartLine, Instruction: strings.TrimSpace(node.Original), Err: err}
		}
	}
	if len(rec.stages) == 0 {
		return nil, &Error{File: name, Err: errors.New("it has no FROM")}
	}
	return rec, nil
}

// isDockerfileFrontend accepts every version, and mirrors such as mirror.gcr.io/docker/dockerfile.
func isDockerfileFrontend(ref string) bool {
	_, rest, found := strings.Cut("/"+ref, "/docker/dockerfile")
	rest = strings.TrimPrefix(rest, "-upstream")
	return found && (rest == "" || rest[0] == ':' || rest[0] == '@')
}

func (r *recipe) add(node *parser.Node) error {
	parsed, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	if stage, ok := parsed.(*instructions.Stage); ok {
		if _, taken := r.find(stage.Name); taken {
			return fmt.Errorf("an earlier stage is named %q too", stage.Name)
		}
		r.stages = append(r.stages, stage)
		return nil
	}
	if arg, ok := parsed.(*instructions.ArgCommand); ok && len(r.stages) == 0 {
		r.leading = append(r.leading, arg)
		return nil
	}
	command, ok := parsed.(instructions.Command)
	if !ok || len(r.stages) == 0 {
		return errors.New("only ARG may come before the first FROM")
	}
	r.stages[len(r.stages)-1].AddCommand(command)
	return nil
}

// find returns the index of the stage with a name.
func (r *recipe) find(name string) (int, bool) {
	for i, stage := range r.stages {
		if name != "" && strings.EqualFold(stage.Name, name) {
			return i, true
		}
	}
	return 0, false
}

// parseTrigger reads one of a base image's ONBUILD instructions.
func parseTrigger(text string) (instructions.Command, error) {
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if len(parsed.AST.Children) != 1 {
		return nil, errors.New("a trigger must be one instruction")
	}
	return instructions.ParseCommand(parsed.AST.Children[0])
}

// checkSupported rejects the forms that no build here can carry out.
func checkSupported(command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.RunCommand:
		if instructions.GetSecurity(c) == instructions.SecurityInsecure {
			return errors.New("--security=insecure is not supported: every step runs in a sandbox")
		}
		if len(instructions.GetDevices(c)) > 0 {
			return errors.New("--device is not supported")
		}
	case *instructions.AddCommand:
		if c.KeepGitDir != nil {
			return errGit
		}
	}
	return nil
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 0
	}
	return location[0].Start.Line
}
