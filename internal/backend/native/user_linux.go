package native

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// maxAccountFile bounds /etc/passwd and /etc/group, which commands may have written.
const maxAccountFile = 16 << 20

// findUser resolves the command's User. It reads the sandbox's account files as they are now,
// since an earlier command may have added the user.
func (p *process) findUser(ctx context.Context) error {
	s := p.s
	p.user = s.e.user
	if p.User == "" {
		return nil
	}
	var passwd, group bytes.Buffer
	for name, content := range map[string]*bytes.Buffer{"/etc/passwd": &passwd, "/etc/group": &group} {
		if err := s.ReadFile(ctx, name, content, maxAccountFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s.blameSetUp(ctx, fmt.Errorf("the command's user: %w", err))
		}
	}
	account, err := image.LookUpUser(p.User, passwd.String(), group.String())
	if err != nil {
		return fmt.Errorf("the command's user: %w", err)
	}
	user, ok := s.e.user.Other(account)
	if !ok {
		return spec.Conflict(fmt.Sprintf("Cmd.User %q is %d:%d, but %s", p.User, account.UID, account.GID, s.e.whyNoOtherUser()))
	}
	p.user = user
	if user.UID != s.e.user.UID {
		p.Env = slices.Concat(s.unlessGiven("HOME", account.Home), s.unlessGiven("USER", cmp.Or(account.Name, user.Name)), p.Env)
	}
	return nil
}

// enterAsOwner adds the steps that enter the sandbox's working directory for a command of another
// user, and reports whether it has. As in Docker, that user starts there even if it is closed to it.
func (p *process) enterAsOwner(steps *plan.Plan) bool {
	owner := p.s.e.user
	if p.Dir != "" || p.user.UID == owner.UID {
		return false
	}
	owner.AsOwner(steps, func() { p.s.enterDir(steps, "") })
	return true
}

// unlessGiven returns a variable, or nothing if the image or the policy sets that one.
func (s *session) unlessGiven(key, value string) []string {
	if _, given := spec.Getenv(s.givenEnv, key); given {
		return nil
	}
	return []string{key + "=" + value}
}

func (e *Engine) whyNoOtherUser() string {
	switch {
	case !e.inForce.Namespaces:
		return "another user needs namespaces"
	case e.user.IDs.Kind == ids.Borrowed && !e.user.HasRoot():
		return fmt.Sprintf("commands borrow the ids of one owner; for others, use an image whose default user is root (%s)", spec.WithUser)
	}
	return e.whyFewIDs()
}
