package seccomp

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
)

// jsonKey is a key of an object in a JSON document.
type jsonKey struct {
	name   string
	offset int64
	// within lists the objects and arrays around the key, outermost first. It is
	// valid until the iteration continues.
	within []jsonContainer
}

// jsonContainer is an object or an array that is being read.
type jsonContainer struct {
	offset   int64
	isObject bool
	key      string // an object's latest key
	inValue  bool   // the next token starts that key's value
}

// jsonKeys yields the keys of a valid JSON document, in order.
func jsonKeys(data []byte) iter.Seq[jsonKey] {
	return func(yield func(jsonKey) bool) {
		stack := []jsonContainer{{}} // the first stands for the document itself
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.UseNumber() // so that no number is out of range
		for {
			token, err := dec.Token()
			if err != nil {
				return
			}
			top := &stack[len(stack)-1]
			if name, ok := token.(string); ok && top.isObject && !top.inValue {
				top.key, top.inValue = name, true
				if !yield(jsonKey{name, dec.InputOffset(), stack[1:]}) {
					return
				}
				continue
			}
			top.inValue = false
			switch token {
			case json.Delim('{'), json.Delim('['):
				stack = append(stack, jsonContainer{offset: dec.InputOffset(), isObject: token == json.Delim('{')})
			case json.Delim('}'), json.Delim(']'):
				stack = stack[:len(stack)-1]
			}
		}
	}
}

// alone returns a document that holds only this key, at the same place, with the
// value null. An example is {"syscalls":[{"names":null}]}.
func (k jsonKey) alone() []byte {
	doc := "null"
	for _, c := range slices.Backward(k.within) {
		if c.isObject {
			name, _ := json.Marshal(c.key) // a string always encodes
			doc = "{" + string(name) + ":" + doc + "}"
		} else {
			doc = "[" + doc + "]"
		}
	}
	return []byte(doc)
}
