package policy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

func ExampleLoad() {
	ctx := context.Background()
	p, err := policy.Load("ci/policy.toml")
	if err != nil {
		log.Fatal(err)
	}
	opts, err := p.Options(ctx)
	if err != nil {
		log.Fatal(err)
	}
	sb, err := sandbox.New(opts...)
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	res, err := sb.Run(ctx, sandbox.Shell("make test"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.ExitCode)
}

func ExampleParse() {
	p, _ := policy.Parse([]byte("version = 1\n[limits]\nmemory = '512MiB'"), ".")
	fmt.Println(p.Limits.Memory)

	_, err := policy.Parse([]byte("version = 1\ntimeout = '5m'"), ".")
	fmt.Println(err)
	// Output:
	// 536870912
	// policy: line 2: unknown key "timeout"; timeout belongs under [limits]
}
