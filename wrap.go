package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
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
// not change them afterwards. The program is looked for inside the sandbox. An
// empty Dir means the workspace. ExtraFiles, and a SysProcAttr that would confine
// the command, are [ErrConflict].
//
// A nil Env means the sandbox's clean one, and the entries of any other are added
// to it. An Env that holds more than half of the caller's own entries counts as a
// copy of [os.Environ], and those are left out. Pass one on with [WithEnv].
//
// Wrap starts to set the sandbox up. If cmd never starts, that sandbox serves the next command.
//
// The streams may be set at any time, and reach the command as those of a [Cmd] do.
// Input is read ahead, so what the command leaves unread is lost to the next reader.
//
// The host process that cmd starts is a stand-in, which passes on every signal
// but SIGSTOP: INT, QUIT and HUP to the command and all that it started, as a
// terminal would, and any other to its own process. When the command cannot be
// run, the stand-in says why on standard error and exits with 125, or with 126 or
// 127 as a shell would. What the command leaves in the background ends with it.
// Denials go to the logger of [WithLogger].
//
// Kill ends the stand-in first, so Wait may return a moment before the command is
// dead. It is dead once an output that it had open has ended, which Wait awaits when
// Stdout or Stderr is a writer other than a file, and once [Sandbox.Close] has returned.
func (sb *Sandbox) Wrap(cmd *exec.Cmd) error {
	switch {
	case cmd == nil || cmd.Path == "" && len(cmd.Args) == 0:
		return prefix(errors.New("Wrap: the command names no program"))
	case cmd.Process != nil:
		return prefix(errors.New("Wrap: the command has already started"))
	}
	return prefix(sb.wrap(cmd))
}

// ownEnv returns the entries of env that do not come from a copy of the caller's
// environment, as in append(os.Environ(), "KEY=VALUE"). A copy may lack some
// entries: whoever filters one secret out does not mean to pass all the others.
func ownEnv(env []string) []string {
	// exec.Cmd.Environ rewrites PWD, and is a copy all the same.
	isPWD := func(entry string) bool { return strings.HasPrefix(entry, "PWD=") }
	unseen := map[string]bool{}
	for _, entry := range slices.DeleteFunc(os.Environ(), isPWD) {
		unseen[entry] = true
	}
	inherited := len(unseen)
	var own []string
	for _, entry := range env {
		if unseen[entry] {
			delete(unseen, entry) // a second one passes the variable on purpose
		} else if !isPWD(entry) {
			own = append(own, entry)
		}
	}
	if copied := inherited - len(unseen); 2*copied <= inherited {
		return env
	}
	return own
}

// wrapUnconfined serves a disabled sandbox on a host without helpers.
func (sb *Sandbox) wrapUnconfined(cmd *exec.Cmd) error {
	if !sb.config.Disabled {
		return ErrUnsupported
	}
	return sb.direct.Wrap(cmd, &sb.config.Spec, ownEnv(cmd.Env))
}
