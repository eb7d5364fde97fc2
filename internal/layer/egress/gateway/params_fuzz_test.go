package gateway

import (
	"io"
	"mime/multipart"
	"net/url"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/egress"
)

// A server that reads a form with the standard library finds a secret in its own parameter
// alone, and no other byte of the form changes.
func FuzzForms(f *testing.F) {
	const placeholder, value = "PLACEHOLDER", "hunter2"
	f.Add("a=PLACEHOLDER&k%65y=xPLACEHOLDER&key=1;b=PLACEHOLDER")
	secrets := []secret{{placeholder: placeholder, value: egress.NewValue(value), params: []string{"key"}}}
	for i, disposition := range []string{`form-data; name="key"`, `form-data; name="key"; filename="f"`, `form-data; name="other"`, `form;name="key"`} {
		form := "--B\r\nContent-Disposition: " + disposition + "\r\n\r\nPLACEHOLDER\r\n--B--\r\n"
		if i == 0 && fillParts(form, "B", secrets) == form {
			f.Fatal("the secret's own field was not filled")
		}
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, form string) {
		if strings.Contains(form, "hunter") {
			return
		}
		pairs, parts := fillPairs(form, secrets), fillParts(form, "B", secrets)
		for _, filled := range []string{pairs, parts} {
			if strings.ReplaceAll(filled, value, placeholder) != form {
				t.Errorf("%q became %q", form, filled)
			}
		}
		query, _ := url.ParseQuery(pairs)
		for name, values := range query {
			if pairs != form && name != "key" && strings.Contains(name+strings.Join(values, " "), value) {
				t.Errorf("%q has the secret in %q", pairs, name)
			}
		}
		for r := multipart.NewReader(strings.NewReader(parts), "B"); ; {
			part, err := r.NextRawPart()
			if err != nil {
				return
			}
			content, _ := io.ReadAll(part)
			if strings.Contains(string(content), value) && (part.FormName() != "key" || part.FileName() != "") {
				t.Errorf("%q has the secret in the part %q", parts, part.Header)
			}
		}
	})
}
