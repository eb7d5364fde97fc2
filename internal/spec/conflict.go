package spec

import "fmt"

// This file holds the rules about which settings cannot hold together. Three kinds of
// conflict cannot be seen in a finished Spec, and are found elsewhere: an option that
// contradicts itself or is given twice (in the option), one that depends on the host's
// files (in package view), and a setting that a guest is too old for (in package proto).

// Extras describes the settings of a policy that are not part of its Spec.
type Extras struct {
	Image, Egress, Secrets, MicroVM bool
	Networks                        bool // private ones
	Unmasked                        []string
}

// CheckDisabled refuses the settings that promise something which a disabled
// sandbox would silently break. It has to run before the settings of the layers
// that are off are dropped.
func (s *Spec) CheckDisabled(x Extras) error {
	switch {
	case !s.Disabled:
		return nil
	case x.Image:
		return Conflict("a disabled sandbox cannot run in an image")
	case s.CopyOnWrite() && !s.Copies():
		return Conflict(fmt.Sprintf("a disabled sandbox would write to a copy-on-write workspace for real; %s gives it a copy", WorkspaceCopy))
	case x.MicroVM && s.Workspace != nil && !s.Copies():
		return Conflict("a disabled sandbox would write for real to a workspace that a microVM keeps copy-on-write")
	case len(s.Targets()) > 0:
		return Conflict(fmt.Sprintf("a disabled sandbox has no mounts, so %s cannot work", WithMount))
	case x.Secrets:
		return Conflict("a disabled sandbox cannot keep secrets from the command")
	case x.Networks:
		return Conflict(fmt.Sprintf("a disabled sandbox is on the host's network, so %s cannot work", WithNetwork))
	}
	return nil
}

// Check refuses the settings that conflict on every host and in every backend.
func (s *Spec) Check(x Extras) error {
	if err := s.checkPaths(x.Unmasked); err != nil {
		return err
	}
	switch {
	case s.MayDrop(Overlay):
		return Conflict("the overlay layer cannot be optional, because a dry run must never write for real")
	case s.CopyOnWrite() && !s.Copies() && !s.On(Overlay):
		return Conflict("a copy-on-write workspace needs the overlay layer")
	case s.Workspace != nil && s.Workspace.InImage && !x.Image && !x.MicroVM:
		return Conflict(fmt.Sprintf("%s needs an image from %s", WorkspaceInImage, WithOverlay))
	case s.Workspace != nil && s.Workspace.Commits && s.Workspace.WritableGit:
		return Conflict(fmt.Sprintf("%s keeps hooks and settings out of .git, and %s lets them in", WorkspaceCommits, WorkspaceWritableGit))
	case s.Workspace != nil && s.Workspace.InImage && s.Workspace.Copy:
		return Conflict(fmt.Sprintf("%s copies a directory of the host, so it cannot go with %s", WorkspaceCopy, WorkspaceInImage))
	case s.Workspace != nil && s.Workspace.Commits && s.Workspace.InImage:
		return Conflict(fmt.Sprintf("%s needs a repository on the host, so it cannot be used with %s", WorkspaceCommits, WorkspaceInImage))
	case s.DockerCompat && !x.Image && !x.MicroVM:
		return Conflict(fmt.Sprintf("%s needs an image from %s", WithDockerCompat, WithOverlay))
	case s.HostNetwork && x.Egress:
		return Conflict("the host's network would bypass the egress policy")
	case s.HostNetwork && x.Networks:
		return Conflict(fmt.Sprintf("%s would open the host's ports to a private network, so it cannot go with %s; use an egress policy", WithHostNetwork, WithNetwork))
	case x.MicroVM && x.Networks:
		return Conflict(fmt.Sprintf("a microVM cannot join a private network, so %s cannot work; Session.Forward reaches its ports", WithNetwork))
	}
	return nil
}

func (s *Spec) checkPaths(unmasked []string) error {
	access := make(map[string]Access, len(s.Grants))
	for _, g := range s.Grants {
		if g.At != "" {
			continue // it has a path of its own inside
		}
		if earlier, ok := access[g.Path]; ok && earlier != g.Access {
			return Conflict(fmt.Sprintf("%s is both %s and %s", g.Path, earlier, g.Access))
		}
		access[g.Path] = g.Access
	}
	if w := s.Workspace; w != nil && !w.InImage {
		if a := access[w.Dir]; a == Hidden || a == ReadWrite && w.CopyOnWrite {
			return Conflict(fmt.Sprintf("%s is both the workspace and %s", w.Dir, a))
		}
	}
	for _, name := range unmasked {
		if access[name] == Hidden {
			return Conflict(name + " is both hidden and unmasked")
		}
	}
	return nil
}

// CheckWithoutNamespaces refuses what Landlock and seccomp cannot do alone.
// landlock says whether Landlock is in force on this host.
func (s *Spec) CheckWithoutNamespaces(x Extras, landlock bool) error {
	switch {
	case s.Disabled:
		return nil
	case x.Image:
		return Conflict("an image needs namespaces")
	case x.Networks:
		return Conflict(fmt.Sprintf("%s needs namespaces", WithNetwork))
	case s.CopyOnWrite() && !s.Copies() && !landlock:
		return Conflict(fmt.Sprintf("a copy-on-write workspace needs namespaces or Landlock; %s gives commands a copy without keeping them from the original", WorkspaceCopy))
	case s.User != "":
		return Conflict(fmt.Sprintf("%s needs namespaces", WithUser))
	case len(s.Targets()) > 0:
		return Conflict(fmt.Sprintf("%s needs namespaces", WithMount))
	case len(s.Namespaces.Hosts) > 0:
		return Conflict(fmt.Sprintf("%s needs namespaces", AddHost))
	}
	for _, g := range s.Grants {
		if g.Access != ReadWrite && !landlock {
			return Conflict(fmt.Sprintf("keeping %s %s needs namespaces or Landlock", g.Path, g.Access))
		}
	}
	// Landlock admits only the proxy's port, and seccomp admits only TCP.
	if x.Egress && (!s.On(Landlock) || !s.On(Seccomp)) {
		return Conflict("without namespaces, an egress policy needs both Landlock and seccomp")
	}
	return nil
}

// CheckMicroVM refuses what a microVM cannot give.
func (s *Spec) CheckMicroVM(x Extras) error {
	guestRoot := !s.On(Namespaces)
	switch {
	case s.grantsWrites():
		return Conflict(fmt.Sprintf("a microVM shares no files, so %s cannot work, nor can a writable mount; use a workspace and apply its Changes", WithReadWrite))
	case s.HostNetwork:
		return Conflict("a microVM cannot use the host's network; give it an egress policy")
	case s.Limits.CPUSet != "":
		return Conflict(fmt.Sprintf("a microVM's processors are not the host's, so %s cannot work", CgroupCPUSet))
	case !s.On(Overlay):
		return Conflict("a microVM's root needs the overlay layer")
	case guestRoot && (s.On(Landlock) || s.On(Seccomp)):
		return Conflict("in a microVM, namespaces can be switched off only with Landlock and seccomp, which makes commands the guest's root")
	case guestRoot && (s.User != "" || s.DiskLimit > 0 || s.HasLimits()):
		return Conflict(fmt.Sprintf("%s, %s and %s cannot bind the guest's root; keep namespaces on", WithUser, WithDiskLimit, WithCgroup))
	case guestRoot && (len(s.Targets()) > 0 || len(s.Namespaces.Hosts) > 0):
		return Conflict(fmt.Sprintf("%s and %s need the guest's namespaces; keep them on", WithMount, AddHost))
	case len(x.Unmasked) > 0:
		return Conflict(fmt.Sprintf("a microVM's guest applies the default masks itself, so %s cannot work; %s shows such a file", WithUnmasked, WithReadOnly))
	case x.Egress && !s.On(EBPF):
		return Conflict("a microVM's egress policy needs the eBPF layer")
	}
	return nil
}

// CheckGuestMemory refuses a memory limit that a guest of that many bytes would
// never reach.
func (s *Spec) CheckGuestMemory(memory int64) error {
	if s.Limits.Memory < memory {
		return nil
	}
	return Conflict(fmt.Sprintf("a memory limit of %d MiB does not fit in a guest of %d MiB; raise %s", s.Limits.Memory>>20, memory>>20, VMMemory))
}

// CheckAgainst refuses to open a sandbox with the paths of s, from an engine that was
// compiled for narrower ones. The engine would lack the rules that such paths need.
// pathsLater says that the engine expects paths which it has not seen.
func (s *Spec) CheckAgainst(compiled *Spec, pathsLater bool) error {
	switch {
	case s.WritesHost() && !compiled.WritesHost():
		return Conflict("the policy was compiled without a writable path")
	case s.HasPaths() && !compiled.HasPaths() && !pathsLater:
		return Conflict("the policy was compiled without any path")
	}
	return nil
}
