package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/policy"
)

func init() {
	register(command{name: "version", summary: "Print the version", setup: func(*pflag.FlagSet) action {
		return func(context.Context, []string) error {
			_, err := fmt.Printf("sandbox %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		}
	}})
	register(command{name: "policy schema", summary: "Print the JSON Schema of policy files", setup: func(*pflag.FlagSet) action {
		return func(context.Context, []string) error {
			_, err := os.Stdout.Write(policy.Schema())
			return err
		}
	}})
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
