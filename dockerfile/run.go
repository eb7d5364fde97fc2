package dockerfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// run carries out a RUN.
func (s *stage) run(ctx context.Context, c *instructions.RunCommand) error {
	network := instructions.GetNetwork(c)
	if network == instructions.NetworkHost && !s.policy.Spec.HostNetwork {
		return fmt.Errorf("--network=host needs %s", spec.WithHostNetwork)
	}
	m := &mounts{stage: s}
	defer m.close()
	args, err := m.command(c)
	if err != nil {
		return err
	}
	for _, mount := range instructions.GetMounts(c) {
		if err := m.plan(ctx, mount); err != nil {
			return err
		}
	}
	cmd := sandbox.Cmd{Args: args, Env: s.arguments(), Dir: s.absolute("."), User: s.config.User, MergeOutput: true}
	key := keyOf("run", s.files.id, cmd.Dir, cmd.User, network, fmt.Sprintf("%q", [][]string{args, cmd.Env, s.config.Env, s.policy.Spec.Env, m.inputs}))
	return s.cached(ctx, key, func(key string) (image.Image, error) {
		if err := m.make(ctx); err != nil {
			return image.Image{}, err
		}
		img, err := s.runnable(ctx)
		if err != nil {
			return image.Image{}, err
		}
		opts := append(s.sandboxOptions(img), m.options...)
		if network == instructions.NetworkNone {
			opts = append(opts, bridge.OptionsOf[sandbox.Option]().Offline)
		}
		cmd.Env = spec.MergeEnv(variables(s.args).proxies(), cmd.Env, m.env)
		img, err = s.runIn(ctx, key, opts, cmd)
		if _, unmapped := errors.AsType[notStarted](err); unmapped && cmd.User != "" && errors.Is(err, sandbox.ErrConflict) {
			// A caller without subordinate ids has one id to give, so USER has to be the sandbox's own.
			opts, cmd.User = append(opts, sandbox.WithUser(cmd.User)), ""
			return s.runIn(ctx, key, opts, cmd)
		}
		return img, err
	})
}

// arguments returns the variables that ARG has set. They reach a RUN, but not the image.
func (s *stage) arguments() []string {
	return slices.DeleteFunc(s.vars.list(), func(entry string) bool { return slices.Contains(s.config.Env, entry) })
}

// runnable returns the stage's files as an image that has the stage's variables. Those are
// not the command's own, since they would then override the caller's and the gateway's.
func (s *stage) runnable(ctx context.Context) (image.Image, error) {
	has, err := s.files.Config(ctx)
	if err != nil {
		return image.Image{}, err
	}
	if has.User == "" && has.WorkingDir == "" && slices.Equal(has.Env, s.config.Env) {
		return s.files.Image, nil
	}
	configured, err := s.configured(ctx, s.files, s.stepConfig())
	return configured.Image, err
}

// notStarted is why a command could not be run.
type notStarted struct{ error }

func (e notStarted) Unwrap() error { return e.error }

// runIn runs a command in a new sandbox, and stores what it changed under key.
func (s *stage) runIn(ctx context.Context, key string, opts []sandbox.Option, cmd sandbox.Cmd) (img image.Image, err error) {
	sb, err := sandbox.NewContext(spec.WithCommandNext(ctx), opts...)
	if err != nil {
		return img, spec.Unprefix(err)
	}
	defer sb.Close()
	session, err := sb.Open(ctx)
	if err != nil {
		return img, spec.Unprefix(err)
	}
	// As in Docker, a working directory that an earlier step removed comes back. If it cannot, the command's start says why.
	if cmd.Dir != "/" {
		_ = session.MkdirAll(ctx, cmd.Dir, 0o755)
	}
	var output tail
	cmd.Stdout = io.MultiWriter(&output, s.output)
	res, err := session.Run(bridge.AsLast(ctx), cmd)
	if res == nil {
		return img, notStarted{spec.Unprefix(err)}
	}
	if err != nil {
		return img, spec.Unprefix(err)
	}
	printed := output.String()
	if printed != "" && !strings.HasSuffix(printed, "\n") {
		s.say("")
	}
	if err := res.Err(); err != nil {
		return img, &Error{Output: printed, Denials: res.Denials, Err: err}
	}
	for _, denial := range res.Denials {
		s.say("(the sandbox refused %v)", denial)
	}
	inner := bridge.Of(session)
	err = inner.Call(ctx, func(ctx context.Context) (err error) {
		img, err = inner.Backend.Save(ctx, image.Destination{Store: s.store, Key: key, Config: new(s.stepConfig())})
		return err
	})
	return img, spec.Unprefix(err)
}

// command returns the arguments of a RUN. A here-document that stands alone is the script: with a
// #! line it is mounted and executed, and otherwise it goes to the shell.
func (m *mounts) command(c *instructions.RunCommand) ([]string, error) {
	if len(c.CmdLine) == 0 {
		return nil, errors.New("there is no command")
	}
	if len(c.Files) == 0 {
		return m.commandLine(c.CmdLine, c.PrependShell), nil
	}
	script := c.CmdLine[0]
	if parser.MustParseHeredoc(script) == nil {
		for _, document := range c.Files {
			script += "\n" + document.Data + document.Name
		}
		return m.commandLine([]string{script}, true), nil
	}
	if script = c.Files[0].Data; c.Files[0].Chomp {
		script = parser.ChompHeredocContent(script)
	}
	if strings.HasPrefix(script, "#!") {
		script = m.planScript(script)
	}
	return m.commandLine([]string{script}, true), nil
}
