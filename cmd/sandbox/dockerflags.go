package main

import (
	"errors"

	"github.com/spf13/pflag"
)

// dockerFlags says what to do in place of the flags of `docker run` that people type from habit.
var dockerFlags = map[string]string{
	"entrypoint": "a command after the flags replaces the image's entrypoint",
	"i":          "standard input is always passed on",
	"name":       "use --session NAME to keep a sandbox's files",
	"network":    "use --allow HOST to reach a host",
	"rm":         "a sandbox is always removed",
	"u":          "use --user",
	"volume":     "use --mount SOURCE:TARGET",
	"workdir":    "use -c 'cd DIR && COMMAND'",
}

// dockerAdvice returns a clause for the error of parsing run's flags, or "".
func dockerAdvice(err error) string {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && dockerFlags[unknown.GetSpecifiedName()] != "" {
		return "; " + dockerFlags[unknown.GetSpecifiedName()]
	}
	return ""
}
