package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/unconfined"
)

// Wrap makes cmd run in a fresh sandbox when it is started. Pipes, signals,
// Kill, its context and [exec.ExitError] keep their meaning.
//
//	cmd := exec.CommandContext(ctx, "make", "test")
//	if err := sb.Wrap(cmd); err != nil {
//		return err
//	}
//	out, err := cmd.CombinedOutput()
//
// Wrap rewrites Path, Args, Env, Dir and ExtraFiles, so set those first and do
// not change them afterwards. The streams may be set at any time, and reach the
// command as pipes. The program is looked for inside the sandbox. A nil Env
// means the sandbox's clean one, and the entries of any other are added to it,
// except that a whole copy of [os.Environ] or [exec.Cmd.Environ] is left out. An
// empty Dir means the workspace. ExtraFiles, and a SysProcAttr that would confine
// the command, are [ErrConflict].
//
// The host process that cmd starts is a stand-in, which passes on every signal
// but SIGSTOP. When the command cannot be run, it says why on standard error and
// exits with 125, or with 126 or 127 as a shell would. What the command leaves in
// the background ends with it. Denials go to the logger of [WithLogger].
func (sb *Sandbox) Wrap(cmd *exec.Cmd) error {
	switch {
	case cmd == nil || cmd.Path == "" && len(cmd.Args) == 0:
		return prefix(errors.New("Wrap: the command names no program"))
	case cmd.Process != nil:
		return prefix(errors.New("Wrap: the command has already started"))
	}
	return prefix(sb.wrap(cmd))
}

// ownEnv returns the entries of env that do not come from a wholesale copy of
// the caller's environment, as in append(os.Environ(), "KEY=VALUE").
func ownEnv(env []string) []string {
	// exec.Cmd.Environ rewrites PWD, and is a whole copy all the same.
	isPWD := func(entry string) bool { return strings.HasPrefix(entry, "PWD=") }
	inherited := slices.DeleteFunc(os.Environ(), isPWD)
	for _, entry := range inherited {
		if !slices.Contains(env, entry) {
			return env
		}
	}
	own := slices.DeleteFunc(slices.Clone(env), isPWD)
	for _, entry := range inherited {
		// Only the first copy: a second one passes the variable on purpose.
		if i := slices.Index(own, entry); i >= 0 {
			own = slices.Delete(own, i, i+1)
		}
	}
	return own
}

// wrapUnconfined serves a disabled sandbox on a host without helpers.
func (sb *Sandbox) wrapUnconfined(cmd *exec.Cmd) error {
	engine, ok := sb.engine.(*unconfined.Engine)
	if !ok {
		return ErrUnsupported
	}
	return engine.Adjust(cmd, ownEnv(cmd.Env))
}
