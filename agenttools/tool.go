package agenttools

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sandbox/sandbox/internal/agent/toolargs"
)

// Tool is one tool, in the form that frameworks take.
type Tool struct {
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments, which are an object.
	Schema json.RawMessage
	// ReadOnly says that the tool changes no file and ends no process.
	ReadOnly bool
	// Call runs the tool with the arguments as the model gave them. Both the reply and the
	// error are written for the model. A command that fails is a reply, and not an error.
	Call func(ctx context.Context, arguments json.RawMessage) (string, error)
}

// define makes a tool of a method.
func define[A any, R fmt.Stringer](name, description string, method func(context.Context, A) (R, error)) Tool {
	schema := toolargs.Schema[A]()
	for _, property := range schema.Properties {
		// A slice gets the types "null" and "array", and some models' APIs take only one.
		if len(property.Types) > 0 {
			property.Type, property.Types = property.Types[len(property.Types)-1], nil
		}
	}
	text, err := json.Marshal(schema)
	if err != nil {
		panic(err)
	}
	return Tool{Name: name, Description: description, Schema: text, Call: toolargs.Bind(name, schema, method)}
}

func (t Tool) readOnly() Tool {
	t.ReadOnly = true
	return t
}
