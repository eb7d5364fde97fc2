package settings

import (
	"encoding/xml"
	"io"
	"strings"
	"unicode/utf8"
)

// element is an XML element without its attributes and comments.
type element struct {
	XMLName  xml.Name
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

func (e element) child(name string) string {
	for _, c := range e.Children {
		if c.XMLName.Local == name {
			return strings.TrimSpace(c.Text)
		}
	}
	return ""
}

// rewriteMaven rewrites a settings.xml. Its servers exist to hold credentials, so they go whole.
func rewriteMaven(f *filter, text string) (string, bool) {
	if !utf8.ValidString(text) { // Latin-1 is the other encoding that these files declare
		runes := make([]rune, len(text))
		for i, c := range []byte(text) {
			runes[i] = rune(c)
		}
		text = string(runes)
	}
	decoder := xml.NewDecoder(strings.NewReader(withoutComments(text)))
	decoder.Entity = xml.HTMLEntity
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	var root element
	if decoder.Decode(&root) != nil || root.XMLName.Local != "settings" {
		return "", false
	}
	var out strings.Builder
	out.WriteString("<settings>\n")
	for _, e := range root.Children {
		switch name := e.XMLName.Local; {
		case name == "servers":
			for _, server := range e.Children[:min(len(e.Children), maxFiles)] {
				f.noteServer(root, server.child("id"), 0)
			}
		case name == "proxies" && !f.HostNetwork:
			f.dropOther(name)
		default:
			out.WriteString(f.mavenElement("settings", e, 1))
		}
	}
	return out.String() + "</settings>\n", true
}

// noteServer notes the hosts of the mirrors and repositories that have a server's id.
func (f *filter) noteServer(e element, id string, depth int) {
	f.lostCredential = true
	if e.child("id") == id {
		f.noteHostOf(e.child("url"))
	}
	for i := 0; i < len(e.Children) && depth < maxDepth; i++ {
		f.noteServer(e.Children[i], id, depth+1)
	}
}

// withoutComments spares the decoder, which is slow, the long comments of Maven's own file.
func withoutComments(text string) string {
	if strings.Contains(text, "<![CDATA[") {
		return text
	}
	var out strings.Builder
	for {
		before, after, _ := strings.Cut(text, "<!--")
		_, rest, closed := strings.Cut(after, "-->")
		if !closed {
			return out.String() + text
		}
		out.WriteString(before)
		text = rest
	}
}

// mavenElement returns what is left of an element.
func (f *filter) mavenElement(parent string, e element, depth int) string {
	name, indent := e.XMLName.Local, strings.Repeat("  ", depth)
	if len(e.Children) > 0 {
		var inner strings.Builder
		for i := 0; i < len(e.Children) && depth < maxDepth && parent != "properties"; i++ {
			// A profile may be activated by the value of a secret property.
			if c := e.Children[i]; name != "activation" || !namesSecret(c.child("name")) {
				inner.WriteString(f.mavenElement(name, c, depth+1))
			}
		}
		if inner.Len() == 0 || !isPlainKey(name) {
			return ""
		}
		return indent + "<" + name + ">\n" + inner.String() + indent + "</" + name + ">\n"
	}
	k := f.kindOf(name)
	if parent == "properties" {
		k = javaProperty(name)
	}
	value := strings.TrimSpace(e.Text)
	if value == "" {
		return ""
	}
	value, ok := f.entryOf(k, name, value)
	if !ok {
		return ""
	}
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(value)) // memory cannot fail
	return indent + "<" + name + ">" + escaped.String() + "</" + name + ">\n"
}
