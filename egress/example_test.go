package egress_test

import (
	"fmt"
	"slices"

	"github.com/sandbox/sandbox/egress"
)

func ExamplePolicy() {
	policy := egress.Policy{
		Allow: slices.Concat(egress.PyPI(), []string{"*.example.com", "git.example.org:22"}),
		Deny:  []string{"telemetry.example.com"},
	}
	fmt.Println(policy.Allow)
	// Output: [pypi.org files.pythonhosted.org *.example.com git.example.org:22]
}

func ExampleNewSecret() {
	secret := egress.NewSecret("API_KEY", "the real key", "api.example.com")
	fmt.Println(secret.Env, secret.Value, secret.Hosts)
	// Output: API_KEY [redacted] [api.example.com]
}
