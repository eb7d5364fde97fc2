package proto

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

var record = flag.Bool("record", false, "write the file in testdata for a new protocol version")

// Guests of every version are in people's bundles, so what a version's messages
// look like is fixed for good. protocol-1.txt was written by commit 3a2d231.
func TestShapeIsPinnedToVersion(t *testing.T) {
	for version := 1; version <= Version; version++ {
		s := &shape{t: t, version: version}
		describeMessage[request](s, "request")
		describeMessage[reply](s, "reply")
		s.describeConstants()

		file := fmt.Sprintf("testdata/protocol-%d.txt", version)
		data, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) && *record {
			data = []byte(strings.Join(s.lines, ""))
			err = os.WriteFile(file, data, 0o644)
		}
		if err != nil {
			t.Fatalf("%v; -record writes it for a new version", err)
		}
		pinned := slices.Collect(strings.Lines(string(data)))
		for _, line := range s.lines {
			if !slices.Contains(pinned, line) {
				t.Errorf("protocol %d does not have this; see version.go: %s", version, line)
			}
		}
		for _, line := range pinned {
			if !slices.Contains(s.lines, line) {
				t.Errorf("guests of protocol %d rely on this: %s", version, line)
			}
		}
	}
}

// shape describes one version by what is on the wire, so that Go types may be
// renamed or moved.
type shape struct {
	t       *testing.T
	version int
	lines   []string
}

func (s *shape) add(line string) { s.lines = append(s.lines, line+"\n") }

// describeMessage lists each field, and then the CBOR of a message with every
// field set, which also shows the encoder's options and any custom marshaller.
func describeMessage[M request | reply](s *shape, name string) {
	var full M
	s.fill(name, reflect.ValueOf(&full).Elem())
	enc, _ := codec()
	data, err := enc.Marshal(&full)
	if err != nil {
		s.t.Fatal(err)
	}
	notation, _ := cbor.DiagOptions{ByteStringText: true}.DiagMode()
	text, err := notation.Diagnose(data)
	if err != nil {
		s.t.Fatal(err)
	}
	s.add(name + " = " + text)
}

// fill describes v, and gives it a value that depends only on its path.
func (s *shape) fill(path string, v reflect.Value) {
	s.add(path + " " + v.Kind().String())
	switch v.Kind() {
	case reflect.Struct:
		s.fillStruct(path, v)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		s.fill(path, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fallthrough
	case reflect.Array:
		s.fill(path+"[]", v.Index(0))
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		s.fill(path+"[key]", key)
		s.fill(path+"[]", value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(len(path)).Convert(v.Type())) // a number; anything else panics
	}
}

func (s *shape) fillStruct(path string, v reflect.Value) {
	for field, value := range v.Fields() {
		key, options, _ := strings.Cut(field.Tag.Get("cbor"), ",")
		if !field.IsExported() || key == "-" || s.isLater(field, options) {
			continue
		}
		name := path + "." + cmp.Or(key, field.Name)
		if key != "" {
			s.add(name + " is " + field.Name + ", " + options)
		}
		s.fill(name, value)
	}
}

// isLater also holds a later field to the rules in version.go.
func (s *shape) isLater(field reflect.StructField, options string) bool {
	tag, tagged := field.Tag.Lookup("since")
	if !tagged {
		return false
	}
	since, err := strconv.Atoi(tag)
	if err != nil || since < 2 || since > Version {
		s.t.Errorf("%s: since is %q, and Version is %d", field.Name, tag, Version)
	}
	if field.Tag.Get("setting") == "" || !strings.Contains(options, "omitempty,omitzero") {
		s.t.Errorf("%s needs a setting tag, and the options omitempty,omitzero", field.Name)
	}
	return since > s.version
}

func (s *shape) describeConstants() {
	s.add(fmt.Sprint("port ", Port))
	s.add("own directory " + OwnDir)
	s.add(fmt.Sprintf("frames %c", []kind{kindMessage, kindData, kindStderr, kindEnd}))
	s.add(fmt.Sprint("sizes ", []int{headerSize, maxData, maxReply, maxRequest, dirBatch}))
	s.add(fmt.Sprintf("operations %d", []op{
		opHello, opPing, opOpen, opStart, opSignal, opSignalTree, opResize, opMute, opReadFile, opWriteFile,
		opMkdirAll, opSymlink, opStat, opReadDir, opDial, opExport, opReset, opPrepare, opQuiesce,
	}))
	s.add(fmt.Sprintf("exports %d", []Export{ExportChanges, ExportRoot}))
	if s.version >= 2 {
		s.add(fmt.Sprint("export of what is not ignored ", ExportUnignored))
	}
	if s.version >= 3 {
		s.add(fmt.Sprintf("operations for checkpoints and Sync %d", []op{opPark, opRejoin, opWake, opAdopt, opFlush, opApplied, opSync}))
	}
	if s.version >= 5 {
		s.add(fmt.Sprintf("operations on files %d", []op{opLstat, opReadlink, opChmod, opRemove, opRename, opOpenFile, opCreateFile, opReadTree, opWriteTree}))
		s.add(fmt.Sprintf("operations for an agent's tools %d", []op{opRewrite, opSearch}))
		s.add(fmt.Sprint("operation for denials ", uint8(opDenials)))
	}
	s.add(fmt.Sprint("layers ", []spec.Layer{spec.Namespaces, spec.Overlay, spec.Cgroup, spec.Landlock, spec.Seccomp}))
	s.add(fmt.Sprint("denials ", []spec.DenialKind{spec.DeniedSyscall, spec.DeniedLimit, spec.DeniedPath, spec.DeniedMore}))
	all := sentinels()
	s.add(fmt.Sprintf("sentinels %q", all[:5]))

	custom, errParse := seccomp.Parse([]byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["sync"], "action": "SCMP_ACT_ERRNO"}]}`))
	for _, profile := range []spec.Profile{{}, seccomp.Docker().Allow("ptrace").Deny("sync").WithLibseccomp(), custom} {
		data, err := profile.MarshalJSON()
		if err := errors.Join(errParse, err); err != nil {
			s.t.Fatal(err)
		}
		s.add("seccomp " + string(data))
	}

	// An old guest would misread a new kind of Access, and reflection cannot list constants.
	constant := regexp.MustCompile(`\sAccess = (".*")`)
	sources, _ := filepath.Glob("../../../spec/*.go")
	for _, name := range sources {
		source, err := os.ReadFile(name)
		if err != nil {
			s.t.Fatal(err)
		}
		for _, match := range constant.FindAllSubmatch(source, -1) {
			s.add("access " + string(match[1]))
		}
	}
}
