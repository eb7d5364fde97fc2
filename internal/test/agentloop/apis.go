package agentloop

import (
	"encoding/json"
	"fmt"
	"strings"
)

// quote returns text as a JSON string.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always marshals
	return string(quoted)
}

// ChatCompletions is OpenAI's older API, which most other vendors serve too. It has no mark for
// a tool's error, so the adapters start one with "Error: ".
var ChatCompletions = API{
	Path: "/chat/completions",
	Ask: func(id string, call Call) string {
		return fmt.Sprintf(`{"id": "c", "object": "chat.completion", "choices": [{"index": 0, "finish_reason": "tool_calls", "message":
			{"role": "assistant", "tool_calls": [{"id": %q, "type": "function", "function": {"name": %s, "arguments": %s}}]}}]}`,
			id, quote(call.Tool), quote(string(call.Arguments)))
	},
	Done: `{"id": "c", "object": "chat.completion", "choices": [{"index": 0, "finish_reason": "stop", "message":
		{"role": "assistant", "content": "` + Farewell + `"}}]}`,
	Reply: func(request []byte, id string) (string, bool, error) {
		var body struct {
			Messages []struct {
				Role, Content string
				ID            string `json:"tool_call_id"`
			}
		}
		if err := json.Unmarshal(request, &body); err != nil {
			return "", false, err
		}
		for _, message := range body.Messages {
			if message.Role == "tool" && message.ID == id && message.Content != "" {
				return message.Content, strings.HasPrefix(message.Content, "Error: "), nil
			}
		}
		return "", false, fmt.Errorf("no tool message answers %s", id)
	},
}

// Messages is Anthropic's API.
var Messages = API{
	Path: "/v1/messages",
	Ask: func(id string, call Call) string {
		return fmt.Sprintf(`{"id": "msg_%s", "type": "message", "role": "assistant", "stop_reason": "tool_use", "content":
			[{"type": "tool_use", "id": %[1]q, "name": %s, "input": %s}]}`, id, quote(call.Tool), call.Arguments)
	},
	Done: `{"id": "msg_last", "type": "message", "role": "assistant", "stop_reason": "end_turn", "content":
		[{"type": "text", "text": "` + Farewell + `"}]}`,
	Reply: func(request []byte, id string) (string, bool, error) {
		var body struct {
			Messages []struct {
				Content []struct {
					ID      string `json:"tool_use_id"`
					IsError bool   `json:"is_error"`
					Content []struct{ Text string }
				}
			}
		}
		if err := json.Unmarshal(request, &body); err != nil {
			return "", false, err
		}
		for _, message := range body.Messages {
			for _, block := range message.Content {
				// The real server refuses a blank text.
				if block.ID == id && len(block.Content) == 1 && strings.TrimSpace(block.Content[0].Text) != "" {
					return block.Content[0].Text, block.IsError, nil
				}
			}
		}
		return "", false, fmt.Errorf("no tool result with text answers %s", id)
	},
}

// Responses is OpenAI's current API. A call of the tool "shell_call" or "apply_patch_call" is an item
// of that type, whose arguments are its action or operation. A shell call's reply is its output as JSON.
var Responses = API{
	Path: "/responses",
	Ask: func(id string, call Call) string {
		item := fmt.Sprintf(`"type": "function_call", "name": %s, "arguments": %s`, quote(call.Tool), quote(string(call.Arguments)))
		if field := map[string]string{"shell_call": "action", "apply_patch_call": "operation"}[call.Tool]; field != "" {
			item = fmt.Sprintf(`"type": %q, %q: %s`, call.Tool, field, call.Arguments)
		}
		// The id carries the type, so that Reply can tell which kind of item has to answer.
		kind := "function_call"
		if strings.HasSuffix(call.Tool, "_call") {
			kind = call.Tool
		}
		return fmt.Sprintf(`{"id": "resp_%s", "status": "completed", "output": [{"call_id": "%[1]s/%s", "status": "completed", %s}]}`, id, kind, item)
	},
	Done: `{"id": "resp_last", "status": "completed", "output":
		[{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "` + Farewell + `"}]}]}`,
	Reply: func(request []byte, id string) (text string, refused bool, err error) {
		var body struct {
			Input []struct {
				Type, Status string
				ID           string `json:"call_id"`
				Output       json.RawMessage
			}
		}
		if err := json.Unmarshal(request, &body); err != nil {
			return "", false, err
		}
		for _, item := range body.Input {
			if kind, ok := strings.CutSuffix(item.Type, "_output"); !ok || item.ID != id+"/"+kind {
				continue
			}
			switch item.Type {
			case "shell_call_output":
				return string(item.Output), strings.Contains(string(item.Output), `"stderr":"Error: `), nil
			case "apply_patch_call_output":
				err = json.Unmarshal(item.Output, &text)
				return text, item.Status != "completed", err
			default:
				err = json.Unmarshal(item.Output, &text)
				return text, strings.HasPrefix(text, "Error: "), err
			}
		}
		return "", false, fmt.Errorf("no item of the right type answers %s", id)
	},
}
