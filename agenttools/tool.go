package agenttools

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// maxArguments bounds the JSON of one call.
const maxArguments = 64 << 20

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

// define makes a tool of a method. The schema comes from the struct tags of A, where a field
// without omitempty is required.
func define[A any, R fmt.Stringer](name, description string, method func(context.Context, A) (R, error)) Tool {
	schema, err := jsonschema.For[A](nil)
	if err != nil {
		panic(err) // A is one of this package's own types
	}
	for _, property := range schema.Properties {
		// A slice gets the types "null" and "array", and some models' APIs take only one.
		if len(property.Types) > 0 {
			property.Type, property.Types = property.Types[len(property.Types)-1], nil
		}
	}
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{} // some APIs require the key
	}
	text, err := json.Marshal(schema)
	if err != nil {
		panic(err)
	}
	return Tool{
		Name: name, Description: description, Schema: text,
		Call: func(ctx context.Context, arguments json.RawMessage) (string, error) {
			var args A
			if err := decode(arguments, schema, &args); err != nil {
				return "", fmt.Errorf("%w; call %s again with %s", err, name, describeArguments(schema))
			}
			reply, err := method(ctx, args)
			if err != nil {
				return "", err
			}
			return reply.String(), nil
		},
	}
}

func (t Tool) readOnly() Tool {
	t.ReadOnly = true
	return t
}

// decode is strict, because a guess could do harm: a misspelt "content" would empty a file.
// A null counts as a missing argument, which is how some APIs send an optional one.
func decode[A any](arguments json.RawMessage, schema *jsonschema.Schema, args *A) error {
	if len(arguments) > maxArguments {
		return fmt.Errorf("the arguments have %d bytes, and the limit is %d MiB", len(arguments), maxArguments>>20)
	}
	if len(bytes.TrimSpace(arguments)) == 0 {
		arguments = json.RawMessage("{}")
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(arguments, &given); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("the arguments are not valid JSON at byte %d (%w)", syntax.Offset, syntax)
		}
		return errors.New("the arguments are not a JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if schema.Properties[name] == nil {
			return fmt.Errorf("there is no argument %.40q", name)
		}
	}
	for _, name := range schema.Required {
		if value := given[name]; value == nil || string(value) == "null" {
			return fmt.Errorf("%s is missing", name)
		}
	}
	err := json.Unmarshal(arguments, args)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s needs %s, and got a JSON %.40s", wrong.Field, describeType(wrong.Type), wrong.Value)
	}
	return err
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	default:
		return "a whole number"
	}
}

// describeArguments returns a summary such as {path: string, line?: integer}.
func describeArguments(schema *jsonschema.Schema) string {
	var parts []string
	for _, name := range schema.PropertyOrder {
		optional := "?"
		if slices.Contains(schema.Required, name) {
			optional = ""
		}
		parts = append(parts, name+optional+": "+schema.Properties[name].Type)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
