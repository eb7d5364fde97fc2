package agentloop

import (
	"slices"
	"testing"
)

func TestOurLinesAreCounted(t *testing.T) {
	got := ourLines(t, `package main
		import ("`+module+`"; "`+module+`/contrib/acme"; "example.com/sdk")
		func main() {
			sb, err := sandbox.New()
			if err != nil { panic(err) }
			session, err := sb.Open(ctx)
			tools := acmetools.Tools(session)
			runner := sdk.New(tools)
			runner.Run()
		}`)
	if want := []int{4, 6, 7, 8}; !slices.Equal(got, want) {
		t.Errorf("got lines %v, want %v", got, want)
	}
}
