package openaitools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/sandbox/sandbox/agenttools"
)

func (b *Toolbox) answerPatch(ctx context.Context, call responses.ResponseApplyPatchToolCall) responses.ResponseInputItemUnionParam {
	reply, err := b.applyPatch(ctx, call)
	status, text := "completed", reply.String()
	if err != nil {
		status, text = "failed", errorText(err)
	}
	answer := responses.ResponseInputItemParamOfApplyPatchCallOutput(call.CallID, status)
	answer.OfApplyPatchCallOutput.Output = openai.String(text)
	return answer
}

func (b *Toolbox) applyPatch(ctx context.Context, call responses.ResponseApplyPatchToolCall) (agenttools.Reply, error) {
	var op operation
	switch {
	case !slices.ContainsFunc(b.Params, func(p responses.ToolUnionParam) bool { return p.OfApplyPatch != nil }):
		return agenttools.Reply{}, notOffered("apply_patch")
	case call.Status == "incomplete":
		return agenttools.Reply{}, errUnfinished
	case json.Unmarshal([]byte(call.Operation.RawJSON()), &op) != nil:
		return agenttools.Reply{}, errors.New("the operation's type, path and diff each need a string")
	}
	patch, err := op.patch()
	if err != nil {
		return agenttools.Reply{}, err
	}
	return b.set.ApplyPatch(ctx, agenttools.ApplyPatchArgs{Patch: patch})
}

// operation is a change to one file.
type operation struct {
	Type, Path string
	Diff       *string
}

var headers = map[string]string{"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}

// patch returns the operation as a whole patch. That format has no escapes, so neither the path nor
// the diff may hold anything that would be read as a header, and so reach another file.
func (op operation) patch() (string, error) {
	switch {
	case headers[op.Type] == "":
		return "", fmt.Errorf("there is no operation %.40q; use create_file, update_file or delete_file", op.Type)
	case op.Path == "":
		return "", errors.New("path is missing")
	case strings.ContainsFunc(op.Path, unicode.IsControl) || strings.TrimSpace(op.Path) != op.Path:
		return "", fmt.Errorf("the path %.200q has a control character, or a space at one end; if that is its name, change the file with the shell", op.Path)
	case op.Diff == nil && op.Type != "delete_file":
		return "", errors.New("diff is missing")
	}
	header := fmt.Sprintf("*** Begin Patch\n*** %s File: %s\n", headers[op.Type], op.Path)
	if op.Type == "delete_file" {
		return header + "*** End Patch\n", nil
	}
	hunks, _ := cutLastLine(strings.TrimPrefix(*op.Diff, "\ufeff"), "*** End Patch")
	hunks, atEnd := cutLastLine(hunks, "*** End of File")
	number := 0
	for line := range strings.Lines(hunks) {
		if number++; !strings.ContainsAny(line[:1], " +-@\\\n") && line != "\r\n" {
			return "", fmt.Errorf("line %d of the diff is %.80q; start each line with @@, a space, + or -, and make one call for each file", number, line)
		}
	}
	if hunks != "" && !strings.HasSuffix(hunks, "\n") {
		hunks += "\n"
	}
	if atEnd {
		hunks += "*** End of File\n"
	}
	return header + hunks + "*** End Patch\n", nil
}

// cutLastLine removes a marker if it is the last line that is not empty.
func cutLastLine(text, marker string) (string, bool) {
	if rest, ok := strings.CutSuffix(strings.TrimRight(text, "\r\n"), marker); ok && (rest == "" || strings.HasSuffix(rest, "\n")) {
		return rest, true
	}
	return text, false
}
