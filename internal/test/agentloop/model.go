package agentloop

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
)

// Farewell is the model's last message.
const Farewell = "The test passes now."

// API is the wire format of one vendor's model server.
type API struct {
	// Path is the end of the only path that is served.
	Path string
	// Ask returns the response in which the model makes a call.
	Ask func(id string, call Call) string
	// Done is the response in which the model says [Farewell].
	Done string
	// Reply finds the answer to a call in the request that follows it.
	Reply func(request []byte, id string) (text string, refused bool, err error)
}

// Model is a scripted model server on loopback.
type Model struct {
	URL string

	mu       sync.Mutex
	requests [][]byte
}

// Serve starts a model that makes one step's call in each response, and checks the reply in the
// next request. The test fails unless the client goes through all the steps.
//
// Serve also clears the variables that could send an SDK elsewhere, or give it a real key.
func Serve(t *testing.T, api API, steps []Step) *Model {
	t.Helper()
	isolate(t)
	m := &Model{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := io.ReadAll(r.Body)
		m.mu.Lock()
		defer m.mu.Unlock()
		turn := len(m.requests)
		m.requests = append(m.requests, request)
		if err != nil || !strings.HasSuffix(r.URL.Path, api.Path) || turn > len(steps) {
			t.Errorf("request %d, to %s, is not in the script (%v)", turn, r.URL.Path, err)
			http.Error(w, "not in the script", http.StatusBadRequest)
			return
		}
		if turn > 0 {
			text, refused, err := api.Reply(request, callID(turn-1))
			if err != nil {
				t.Errorf("request %d: %v\n%s", turn, err, request)
			}
			steps[turn-1].Check(t, text, refused)
		}
		response := api.Done
		if turn < len(steps) {
			response = api.Ask(callID(turn), steps[turn].Call)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, response)
	}))
	t.Cleanup(func() {
		server.Close()
		if got := len(m.Requests()); got != len(steps)+1 {
			t.Errorf("the model got %d requests, want %d", got, len(steps)+1)
		}
	})
	m.URL = server.URL
	return m
}

// Requests returns the body of each request so far.
func (m *Model) Requests() [][]byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests
}

func callID(turn int) string { return fmt.Sprint("call_", turn) }

func isolate(t *testing.T) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		upper := strings.ToUpper(name)
		if strings.HasSuffix(upper, "_PROXY") || strings.HasPrefix(upper, "ANTHROPIC_") || strings.HasPrefix(upper, "OPENAI_") || strings.HasPrefix(upper, "OTEL_") {
			t.Setenv(name, "") // so that it is put back
			if err := os.Unsetenv(name); err != nil {
				t.Fatal(err)
			}
		}
	}
	// An SDK may look for a profile in these.
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
}
