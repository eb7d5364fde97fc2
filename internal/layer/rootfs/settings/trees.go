package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// tooNested bounds a parser's recursion, by counting all that may open a level.
func tooNested(text string) bool { return strings.Count(text, "[")+strings.Count(text, "{") > 5000 }

// kindAt returns the kind of a value in a table. Some tables have keys that the user chooses.
func (f *filter) kindAt(keys []string) kind {
	k := f.kindOf(keys[len(keys)-1])
	if len(keys) == 1 {
		return k
	}
	switch table := normal(keys[len(keys)-2]); {
	case table == "proxyservers":
		return proxy
	case slices.ContainsFunc(keys[:len(keys)-1], func(key string) bool {
		return listed("env configsettings configsettingspackage extrabuildvariables httpbasic pypitoken credentialalias", normal(key))
	}):
		return guess(table + "." + keys[len(keys)-1])
	case table == "alias":
		return flags
	case listed("scopes customchannels custommultichannels", table): // a name and its URL
		return unknown
	}
	return k
}

// scalar filters a value that lies beneath the keys.
func (f *filter) scalar(keys []string, value string) (string, bool) {
	k := f.kindAt(keys)
	value, ok := f.entryOf(k, keys[len(keys)-1], value)
	if !ok && k == secret && len(keys) > 1 {
		f.noteHostOf(keys[len(keys)-2])
	}
	return value, ok
}

// keepsKey reports whether a table may have a key. Yarn's may be a URL without a scheme.
func (f *filter) keepsKey(key string, depth int) bool {
	if strings.HasPrefix(key, "//") {
		key = "https:" + key
	}
	f.lostCredential = f.lostCredential || !isPlainKey(key)
	return isPlainKey(key) && depth < maxDepth
}

// keepsList checks a list as a whole, since in a command one word may name a secret and the next
// be it.
func (f *filter) keepsList(words []string) bool {
	_, ok := f.heading(strings.Join(words, " "))
	return ok
}

func rewriteTOML(f *filter, text string) (string, bool) {
	var table map[string]any
	if tooNested(text) || toml.Unmarshal([]byte(text), &table) != nil {
		return "", false
	}
	clean := f.tomlValue(nil, table)
	if clean == nil {
		return "", true
	}
	out, err := toml.Marshal(clean)
	return string(out), err == nil
}

// tomlValue returns what is left of a decoded value, or nil.
func (f *filter) tomlValue(keys []string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if !f.keepsKey(key, len(keys)) {
				continue
			}
			if clean := f.tomlValue(append(slices.Clip(keys), key), value[key]); clean != nil {
				kept[key] = clean
			}
		}
		// Cargo refuses a variable that has options and no value.
		if len(kept) == 0 || value["value"] != nil && kept["value"] == nil {
			return nil
		}
		return kept
	case []any:
		kept, words := []any{}, []string{}
		for _, item := range value {
			clean := f.tomlValue(keys, item)
			if _, isTable := item.(map[string]any); clean == nil && !isTable {
				return nil
			} else if clean != nil {
				kept = append(kept, clean)
			}
			if word, ok := clean.(string); ok {
				words = append(words, word)
			}
		}
		if !f.keepsList(words) {
			return nil
		}
		return kept
	case string:
		if clean, ok := f.scalar(keys, value); ok {
			return clean
		}
	default:
		if _, ok := f.scalar(keys, fmt.Sprint(value)); ok {
			return value
		}
	}
	return nil
}

func rewriteYAML(f *filter, text string) (string, bool) {
	var document yaml.Node
	if tooNested(text) || yaml.Unmarshal([]byte(text), &document) != nil {
		return "", false
	}
	if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
		return "", true
	}
	w := &yamlWalker{f, 20_000}
	if document.Content[0].Kind != yaml.MappingNode {
		return "", false
	}
	clean := w.node(nil, document.Content[0], 0)
	if clean == nil {
		clean = &yaml.Node{Kind: yaml.MappingNode}
	}
	out, err := yaml.Marshal(clean)
	return string(out), err == nil && w.budget >= 0
}

// yamlWalker copies nodes, so that a scalar keeps its spelling. It has a budget, because aliases
// can make a small file a huge tree.
type yamlWalker struct {
	*filter
	budget int
}

// node returns what is left of a node, without comments, tags and anchors, or nil.
func (w *yamlWalker) node(keys []string, n *yaml.Node, depth int) *yaml.Node {
	if w.budget -= 1 + len(n.Value)/100; w.budget < 0 || depth > 2*maxDepth {
		return nil
	}
	kept := &yaml.Node{Kind: n.Kind}
	switch n.Kind {
	case yaml.AliasNode:
		return w.node(keys, n.Alias, depth+1)
	case yaml.ScalarNode:
		var ok bool
		if kept.Value, ok = w.scalar(keys, n.Value); !ok {
			return nil
		}
		kept.Style = n.Style & (yaml.DoubleQuotedStyle | yaml.SingleQuotedStyle)
	case yaml.SequenceNode:
		var words []string
		for _, item := range n.Content {
			clean := w.node(keys, item, depth+1)
			if clean == nil {
				return nil
			}
			kept.Content, words = append(kept.Content, clean), append(words, clean.Value)
		}
		if !w.keepsList(words) {
			return nil
		}
	default:
		for pair := range slices.Chunk(n.Content, 2) {
			key := pair[0].Value
			if pair[0].Kind != yaml.ScalarNode || !w.keepsKey(key, len(keys)) {
				continue
			}
			if clean := w.node(append(slices.Clip(keys), key), pair[1], depth+1); clean != nil {
				kept.Content = append(kept.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, clean)
			}
		}
		if kept.Content == nil {
			return nil
		}
	}
	return kept
}
