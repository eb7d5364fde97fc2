// Package toolargs reads the arguments of a model's tool call. Its errors tell the model how
// to call again.
package toolargs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// maxSize bounds the JSON of one call.
const maxSize = 64 << 20

// Schema describes the struct A by its tags. A field without omitempty is required.
func Schema[A any]() *jsonschema.Schema {
	schema, err := jsonschema.For[A](nil)
	if err != nil {
		panic(err) // A is one of this module's own types
	}
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{} // some APIs require the key
	}
	return schema
}

// Decode is strict, because a guess could do harm: a misspelt "content" would empty a file.
// A null counts as a missing argument, which is how some APIs send an optional one.
func Decode[A any](tool string, schema *jsonschema.Schema, arguments json.RawMessage) (args A, err error) {
	if err := decode(schema, arguments, &args); err != nil {
		return args, fmt.Errorf("%w; call %s again with %s", err, tool, summary(schema))
	}
	return args, nil
}

// Bind returns the call of a tool, which decodes the arguments for method.
func Bind[A any, R fmt.Stringer](tool string, schema *jsonschema.Schema, method func(context.Context, A) (R, error)) func(context.Context, json.RawMessage) (string, error) {
	return func(ctx context.Context, arguments json.RawMessage) (string, error) {
		args, err := Decode[A](tool, schema, arguments)
		if err != nil {
			return "", err
		}
		reply, err := method(ctx, args)
		if err != nil {
			return "", err
		}
		return reply.String(), nil
	}
}

func decode[A any](schema *jsonschema.Schema, arguments json.RawMessage, args *A) error {
	if len(arguments) > maxSize {
		return fmt.Errorf("the arguments have %d bytes, and the limit is %d MiB", len(arguments), maxSize>>20)
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(arguments, &given); err != nil && len(bytes.TrimSpace(arguments)) > 0 {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("the arguments are not valid JSON at byte %d (%w)", syntax.Offset, syntax)
		}
		return errors.New("the arguments are not a JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		property := schema.Properties[name]
		if property == nil {
			return fmt.Errorf("there is no argument %.40q", name)
		}
		if typeOf(property) == "integer" {
			given[name] = wholeNumber(given[name])
		}
	}
	for _, name := range schema.Required {
		if value := given[name]; value == nil || string(value) == "null" {
			return fmt.Errorf("%s is missing", name)
		}
	}
	arguments, err := json.Marshal(given)
	if err == nil {
		err = json.Unmarshal(arguments, args)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot take the JSON %.40s that it got", wrong.Field, wrong.Value)
	}
	return err
}

// wholeNumber rewrites 10.0 and 1e1, which JSON Schema counts as integers and encoding/json does not.
func wholeNumber(value json.RawMessage) json.RawMessage {
	if f, err := strconv.ParseFloat(string(value), 64); err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
		return strconv.AppendInt(nil, int64(f), 10)
	}
	return value
}

// typeOf passes over the type "null", which a slice or a pointer has first.
func typeOf(property *jsonschema.Schema) string {
	if len(property.Types) > 0 {
		return property.Types[len(property.Types)-1]
	}
	return property.Type
}

// summary returns a schema in short, such as {path: string, line?: integer}.
func summary(schema *jsonschema.Schema) string {
	var parts []string
	for _, name := range schema.PropertyOrder {
		property, optional := schema.Properties[name], "?"
		if slices.Contains(schema.Required, name) {
			optional = ""
		}
		kind := typeOf(property)
		if property.Items != nil {
			kind = "[" + typeOf(property.Items) + "]"
		}
		parts = append(parts, name+optional+": "+kind)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
