package egress_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/egress"
)

func TestSecretNeverPrints(t *testing.T) {
	const key = "hunter2-hunter2"
	s := egress.NewSecret("KEY", key, "api.test")
	type private struct{ secret egress.Secret }
	var out bytes.Buffer
	for _, v := range []any{s, &s, s.Value, &s.Value, private{s}, &private{s}, egress.Policy{Secrets: []egress.Secret{s}}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%p"} {
			fmt.Fprintf(&out, verb, v)
		}
		_ = json.NewEncoder(&out).Encode(v)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
	}
	if text := out.String(); strings.Contains(text, key) || strings.Contains(text, fmt.Sprintf("%x", key)) {
		t.Errorf("printed: %s", text)
	}
	if s.Value.Reveal() != key || (egress.Value{}).Reveal() != "" {
		t.Error("Reveal lost the text")
	}
}

func TestPreset(t *testing.T) {
	if hosts, err := egress.Preset("PyPI"); err != nil || !slices.Equal(hosts, egress.PyPI()) {
		t.Errorf("got %v, %v", hosts, err)
	}
	if _, err := egress.Preset("pip"); err == nil || !strings.Contains(err.Error(), "pypi") {
		t.Errorf("got %v", err)
	}
}
