package openaitools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
)

// shellAction is decoded here because the SDK's own decoder guesses at a value of the wrong type.
type shellAction struct {
	Commands        []string `json:"commands"`
	TimeoutMs       int64    `json:"timeout_ms"`
	MaxOutputLength int      `json:"max_output_length"`
}

type commandOutput = responses.ResponseFunctionShellCallOutputContentParam

// notRun is the exit code with which a shell says that it could not run a command.
const notRun = 126

// answerShell runs the commands in turn. The timeout and the limit on output hold for each. One that
// fails does not stop the rest, but one that times out or cannot start does.
func (b *Toolbox) answerShell(ctx context.Context, call responses.ResponseFunctionShellToolCall) responses.ResponseInputItemUnionParam {
	action, err := b.checkShell(call)
	if err != nil {
		return responses.ResponseInputItemParamOfShellCallOutput(call.CallID, []commandOutput{exited(notRun, errorText(err))})
	}
	var outputs []commandOutput
	for i, command := range action.Commands {
		out, err := b.set.Shell(ctx, agenttools.ShellArgs{Command: command, TimeoutSeconds: float64(action.TimeoutMs) / 1000})
		var output commandOutput
		notes := agenttools.Reply{Notes: out.Notes}
		stop := true
		switch {
		case err != nil:
			output, notes.Text = exited(notRun, ""), errorText(err)
		case out.Result == nil || out.Result.Reason == sandbox.TimedOut:
			// Without a result the command has become a job, as the notes say.
			output.Outcome.OfTimeout = new(responses.NewResponseFunctionShellCallOutputContentOutcomeTimeoutParam())
		default:
			output, stop = exited(out.Result.ExitCode, ""), false
		}
		if stop && i+1 < len(action.Commands) {
			notes.Notes = append(notes.Notes, "the commands after this one did not run")
		}
		output.Stdout, output.Stderr = fit(out.Text, notes.String(), action.MaxOutputLength)
		outputs = append(outputs, output)
		if stop {
			break
		}
	}
	answer := responses.ResponseInputItemParamOfShellCallOutput(call.CallID, outputs)
	if action.MaxOutputLength > 0 {
		answer.OfShellCallOutput.MaxOutputLength = openai.Int(int64(action.MaxOutputLength))
	}
	return answer
}

func (b *Toolbox) checkShell(call responses.ResponseFunctionShellToolCall) (action shellAction, err error) {
	switch {
	case !slices.ContainsFunc(b.Params, func(p responses.ToolUnionParam) bool { return p.OfShell != nil }):
		return action, notOffered("shell")
	case call.Status == responses.ResponseFunctionShellToolCallStatusIncomplete:
		return action, errUnfinished
	case json.Unmarshal([]byte(call.Action.RawJSON()), &action) != nil, action.TimeoutMs < 0, action.MaxOutputLength < 0:
		return action, errors.New("commands needs an array of strings, and timeout_ms and max_output_length each need a positive whole number or null")
	case len(action.Commands) == 0:
		return action, errors.New("commands is empty; give at least one")
	}
	return action, nil
}

func exited(code int, stderr string) commandOutput {
	output := commandOutput{Stderr: stderr}
	output.Outcome.OfExit = &responses.ResponseFunctionShellCallOutputContentOutcomeExitParam{ExitCode: int64(code)}
	return output
}

// fit cuts the two to limit characters together, unless limit is 0. Each may have half, and
// whatever the other leaves.
func fit(text, notes string, limit int) (string, string) {
	if limit == 0 {
		return text, notes
	}
	notes = shorten(notes, max(limit/2, limit-utf8.RuneCountInString(text)))
	return shorten(text, limit-utf8.RuneCountInString(notes)), notes
}

// shorten keeps the start and the end of a text, and says how much lay between.
func shorten(text string, limit int) string {
	const format = "\n[%d characters cut]\n"
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	keep := limit - len(fmt.Sprintf(format, len(runes)))
	if keep < 0 {
		return string(runes[:max(limit-1, 0)]) + strings.Repeat("…", min(limit, 1))
	}
	return string(runes[:keep/2]) + fmt.Sprintf(format, len(runes)-keep) + string(runes[len(runes)-(keep-keep/2):])
}
