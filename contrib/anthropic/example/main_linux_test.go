package main

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/agentloop"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func TestTheExampleMendsAFailingTest(t *testing.T) {
	t.Chdir(agentloop.Workspace(t))
	model := agentloop.Serve(t, agentloop.Messages, agentloop.Script(agentloop.Functions))
	t.Setenv("ANTHROPIC_BASE_URL", model.URL)
	t.Setenv("ANTHROPIC_API_KEY", "dummy")
	var out strings.Builder
	err := run(t.Context(), "Make the test pass.", &out)
	testbox.SkipIfUnsupported(t, err)
	if err != nil || out.String() != agentloop.Farewell+"\n" {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestFiveLinesAreOurs(t *testing.T) { agentloop.CheckFiveLines(t, "main.go") }

func TestTheManualQuotesTheExample(t *testing.T) { agentloop.CheckManual(t, "anthropictools") }
