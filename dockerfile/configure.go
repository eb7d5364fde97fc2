package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// configure carries out an instruction that changes only the image's configuration.
func (s *stage) configure(command instructions.Command) error {
	config := &s.config
	switch c := command.(type) {
	case *instructions.EnvCommand:
		var entries []string
		for _, pair := range c.Env {
			if pair.Key == "" || strings.Contains(pair.Key, "=") {
				return fmt.Errorf("%.80q is not the name of a variable", pair.Key)
			}
			s.vars[pair.Key], entries = pair.Value, append(entries, pair.String())
		}
		config.Env = spec.MergeEnv(config.Env, entries)
	case *instructions.LabelCommand:
		labels := map[string]string{}
		maps.Copy(labels, config.Labels)
		for _, pair := range c.Labels {
			labels[pair.Key] = pair.Value
		}
		config.Labels = labels
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = s.commandLine(c.CmdLine, c.PrependShell), true
	case *instructions.EntrypointCommand:
		config.Entrypoint = s.commandLine(c.CmdLine, c.PrependShell)
		if !s.hasCmd {
			config.Cmd = nil // it was meant for the base image's entrypoint
		}
	case *instructions.HealthCheckCommand:
		h := c.Health
		config.Healthcheck = &image.Healthcheck{
			Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, StartInterval: h.StartInterval, Retries: h.Retries,
		}
	case *instructions.ExposeCommand:
		return s.expose(c.Ports)
	case *instructions.VolumeCommand:
		if slices.Contains(c.Volumes, "") {
			return errors.New("a volume's path is empty")
		}
		config.Volumes = union(config.Volumes, c.Volumes)
	case *instructions.StopSignalCommand:
		if !isSignal(c.Signal) {
			return fmt.Errorf("%.80q is not a signal", c.Signal)
		}
		config.StopSignal = c.Signal
	case *instructions.UserCommand:
		config.User = c.User
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.OnbuildCommand:
		config.OnBuild = append(slices.Clip(config.OnBuild), c.Expression)
	case *instructions.MaintainerCommand: // an image here has no author
	default:
		return errors.New("the instruction is not supported")
	}
	return nil
}

// commandLine puts the stage's shell before the shell form of a command.
func (s *stage) commandLine(args []string, shellForm bool) []string {
	switch {
	case !shellForm:
		return args
	case len(s.config.Shell) == 0:
		return slices.Concat([]string{"/bin/sh", "-c"}, args)
	}
	return slices.Concat(s.config.Shell, args)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (s *stage) expose(words []string) error {
	for _, word := range words {
		expanded, err := s.vars.process(shell.NewLex(s.escape), word)
		if err != nil {
			return err
		}
		for _, text := range expanded.Words {
			ports, err := parsePorts(text)
			if err != nil {
				return err
			}
			s.config.Ports = union(s.config.Ports, ports)
		}
	}
	return nil
}

// parsePorts reads PORT[-PORT][/PROTOCOL]. Like Docker, it passes over a leading HOSTPORT:.
func parsePorts(text string) ([]string, error) {
	span, protocol, _ := strings.Cut(strings.ToLower(text[strings.LastIndexByte(text, ':')+1:]), "/")
	if protocol == "" {
		protocol = "tcp"
	}
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 16)
	last, errLast := strconv.ParseUint(to, 10, 16)
	if errFirst != nil || errLast != nil || last < first || !slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) {
		return nil, fmt.Errorf("%.80q is not a port, such as 80, 53/udp or 8000-8010", text)
	}
	var ports []string
	for port := first; port <= last; port++ {
		ports = append(ports, fmt.Sprintf("%d/%s", port, protocol))
	}
	return ports, nil
}

// signalNames are those of Linux, whatever system this is compiled for.
const signalNames = "ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR QUIT RTMAX RTMIN SEGV STKFLT " +
	"STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ"

func isSignal(text string) bool {
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	for prefix, most := range map[string]uint64{"": 64, "RTMIN+": 30, "RTMAX-": 30} {
		if digits, ok := strings.CutPrefix(name, prefix); ok {
			if n, err := strconv.ParseUint(digits, 10, 8); err == nil {
				return n >= 1 && n <= most
			}
		}
	}
	return slices.Contains(strings.Fields(signalNames), name)
}
