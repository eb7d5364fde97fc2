package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
)

// message words an error for someone who has flags, not Go options.
func message(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = printable(inFlags(strings.TrimPrefix(line, "sandbox: ")))
	}
	return strings.Join(lines, "\n  ")
}

// inFlags replaces the library's names for its options.
func inFlags(s string) string {
	pairs := []string{
		"sandbox.Disabled()", "--disabled",
		"Limits.Parent", "--cgroup-parent",
		"firecracker.Config.Memory", "vm.memory in a policy file",
		"rootfs.InImage", "workspace.in_image",
		"rootfs.At", "workspace.at",
		"rootfs.CopyOnWrite", "--cow",
		"AllowAddrs (--allow-addr)", "--allow-addr",
		"Hosts (--resolve)", "--resolve",
		"WithCgroup: cgroup: ", "cgroup: ",
		" (1 << 20)", "",
	}
	for _, layer := range []string{"Namespaces", "Overlay", "Cgroup", "Landlock", "Seccomp", "MicroVM", "Egress", "EBPF"} {
		name := strings.ToLower(layer)
		pairs = append(pairs, "sandbox.Optional(sandbox."+layer+")", "--optional "+name, "sandbox.Without(sandbox."+layer+")", "--without "+name)
	}
	for _, o := range [][2]string{
		{"WithWorkspace", "--workspace"}, {"WithReadOnly", "--ro"}, {"WithReadWrite", "--rw"}, {"WithHidden", "--hide"},
		{"WithUnmasked", "--unmask"},
		{"WithEnv", "--env"}, {"WithUser", "--user"}, {"WithHostNetwork", "--host-network"}, {"WithOverlay", "--image"},
		{"WithStateDir", "--state-dir"}, {"WithDiskLimit", "--disk"}, {"WithOutputLimit", "--output-limit"},
		{"WithCgroup", "--memory, --cpus or --pids"}, {"WithMicroVM", "--vm"}, {"WithEgressPolicy", "--allow"},
		{"WithToolchains", "toolchains"}, {"WithExplain", "--explain"}, {"WithLandlock", "landlock"}, {"WithNamespaces", "namespaces"},
	} {
		pairs = append(pairs, "sandbox."+o[0], o[1], o[0], o[1])
	}
	return strings.NewReplacer(pairs...).Replace(s)
}

// describeDenial is one line, whatever the command put in the names.
func describeDenial(d sandbox.Denial) string {
	if d.Kind == sandbox.DeniedMore {
		return fmt.Sprintf("%d further denials", d.Count)
	}
	line := fmt.Sprintf("denied %s %s", printable(string(d.Kind)), shellWord(d.Name))
	if d.Kind == sandbox.DeniedLimit {
		line = fmt.Sprintf("reached the %s limit", printable(d.Name))
	}
	if d.Detail != "" {
		line += " (" + printable(inFlags(d.Detail)) + ")"
	}
	if d.Count > 1 {
		line += fmt.Sprintf(", %d times", d.Count)
	}
	if len(d.Flag) > 0 {
		line += "; allow with " + shellWords(d.Flag)
	}
	return line
}

// describeDenials ends with all the flags in one line, to copy.
func describeDenials(denials []sandbox.Denial) (lines []string) {
	var flags []string
	for _, d := range denials {
		lines = append(lines, describeDenial(d))
		if flag := shellWords(d.Flag); flag != "" && !slices.Contains(flags, flag) {
			flags = append(flags, flag)
		}
	}
	if len(flags) > 1 {
		lines = append(lines, "to allow all of these: "+strings.Join(flags, " "))
	}
	return lines
}
