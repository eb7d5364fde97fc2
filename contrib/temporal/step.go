package temporal

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const maxSteps = 64

// Step is one of several commands that a job runs in the same sandbox. It finds the files and
// the background processes that the steps before it have left.
type Step struct {
	// Args is the program and its arguments.
	Args []string `json:"args"`
	// Env holds KEY=VALUE entries, added to the job's.
	Env   []string `json:"env,omitempty"`
	Stdin []byte   `json:"stdin,omitempty"`
	// Files are written just before this step, with mode 0755, so earlier steps do not see
	// them. A path is absolute, or relative to the sandbox's working directory.
	Files map[string][]byte `json:"files,omitempty"`
	// Dir is the step's working directory. The default is the sandbox's.
	Dir string `json:"dir,omitempty"`
	// User is as in sandbox.Cmd. It needs an image, and a worker whose policy sets no user.
	User string `json:"user,omitempty"`
	// Timeout is how long this step may run. By default only the job's timeout applies.
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// MayFail has the job go on if this step fails. By default the job ends there.
	MayFail bool `json:"may_fail,omitempty"`
}

func (s Step) check() error {
	switch {
	case len(s.Args) == 0 || s.Args[0] == "":
		return errors.New("the job names no program")
	case s.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", s.Timeout)
	}
	return errors.Join(checkText(slices.Concat(s.Args, slices.Collect(maps.Keys(s.Files)), []string{s.Dir, s.User})), checkEnv(s.Env))
}

// checkText refuses what JSON would change, since the worker would run a different command.
func checkText(texts []string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return errors.New("an argument, variable or name holds a NUL or is not UTF-8")
		}
	}
	return nil
}

func checkEnv(env []string) error {
	for i, entry := range env {
		if strings.Index(entry, "=") < 1 {
			return fmt.Errorf("variable %d is not KEY=VALUE", i)
		}
	}
	return checkText(env)
}
