package main

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/policy"
)

// styleVariables say how the user likes output to look. They need no file.
var styleVariables = []string{"NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "COLORFGBG", "TIME_STYLE"}

// localeVariables are those of locale(7). They are listed by name, because people put anything
// in other variables that start with LC_, which ssh forwards.
var localeVariables = []string{
	"LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT",
	"LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
}

// localeDataVariables lead to the locales' files, where those are not in the usual place.
var localeDataVariables = []string{"LOCPATH", "LOCALE_ARCHIVE"}

// userEnv returns the variables that give commands the user's time zone, language and style.
// The policy's own come later, and so replace them.
func userEnv(p *policy.Policy) []string {
	hostRoot := p.Image.Ref == "" && p.VM.Bundle == ""
	names := styleVariables
	// A locale whose files are missing means ASCII and warnings, which is worse than the
	// default of C.UTF-8. Most images have no other. And a locale that the policy names must
	// not lose to a variable of the user's that ranks higher, such as LC_ALL.
	if hostRoot && !slices.ContainsFunc(localeDataVariables, leadsOutside) {
		names = slices.Concat(names, localeDataVariables, slices.DeleteFunc(slices.Clone(localeVariables), func(name string) bool {
			return outranksPolicy(name, p.Env)
		}))
	}
	var env []string
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return append(env, zoneEnv(hostRoot)...)
}

// outranksPolicy reports whether the user's locale variable would override another that env sets.
func outranksPolicy(name string, env []string) bool {
	return slices.ContainsFunc(env, func(entry string) bool {
		key, _, hasValue := strings.Cut(entry, "=")
		return hasValue && slices.Contains(localeVariables, key) && key != "LANGUAGE" &&
			(key == "LANG" || name == "LC_ALL" || name == "LANGUAGE")
	})
}

// leadsOutside reports whether a variable names a path that commands may not see.
func leadsOutside(name string) bool {
	return slices.ContainsFunc(filepath.SplitList(os.Getenv(name)), func(p string) bool { return !amongSystemFiles(p) })
}

// amongSystemFiles reports whether every sandbox without an image shows the host's path p.
func amongSystemFiles(p string) bool {
	shown := func(p string) bool {
		return slices.ContainsFunc([]string{"/usr", "/lib", "/etc", "/nix/store", "/gnu/store", "/run/current-system"},
			func(dir string) bool { return pathname.Within(p, dir) })
	}
	resolved, err := filepath.EvalSymlinks(p)
	return shown(filepath.Clean(p)) && (err != nil || shown(resolved))
}

// zoneEnv returns the user's TZ. If it names a file that commands may lack, they would fall back
// to UTC under that zone's name. They then get the zone's present rule, which needs no file.
func zoneEnv(hostRoot bool) []string {
	zone, set := os.LookupEnv("TZ")
	if !set {
		return nil
	}
	env, file := []string{"TZ=" + zone}, strings.TrimPrefix(zone, ":")
	if dir := os.Getenv("TZDIR"); !filepath.IsAbs(file) {
		file = filepath.Join(cmp.Or(dir, "/usr/share/zoneinfo"), file)
		if dir != "" && hostRoot && amongSystemFiles(dir) {
			env = append(env, "TZDIR="+dir)
		}
	}
	if hostRoot && amongSystemFiles(file) {
		return env
	}
	if rule := zoneRule(file); rule != "" {
		return []string{"TZ=" + rule}
	}
	return env
}

// zoneRule returns the last line of a time zone's file, which is a value for TZ (see tzfile(5)).
// It returns "" for any other file.
func zoneRule(name string) string {
	const maxSize, maxRule = 1 << 20, 255
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxSize))
	data, ended := bytes.CutSuffix(data, []byte("\n"))
	rule := data[bytes.LastIndexByte(data, '\n')+1:]
	if !ended || !bytes.HasPrefix(data, []byte("TZif")) || len(rule) > maxRule || bytes.ContainsFunc(rule, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return ""
	}
	return string(rule)
}
