package microvm

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

func recordOf(t *testing.T, s spec.Spec) (*record, []setting) {
	settings, err := guestSettings(s, s.Env)
	if err != nil {
		t.Fatal(err)
	}
	r := &record{Settings: map[string]string{}}
	for _, setting := range settings {
		r.Settings[setting.id] = setting.digest
	}
	return r, settings
}

// change gives v, or its first field or element, a value other than its zero value.
func change(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		change(v.Field(0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		change(v.Index(0))
	case reflect.String:
		v.SetString(string(spec.Seccomp))
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

// A field that is added to the spec must not slip through unchecked.
func TestEveryFieldOfTheSpecHasToMatch(t *testing.T) {
	r, _ := recordOf(t, spec.Spec{})
	for field := range reflect.TypeFor[spec.Spec]().Fields() {
		var s spec.Spec
		if field.Name == "Seccomp" {
			s.Seccomp = seccomp.Docker()
		} else {
			change(reflect.ValueOf(&s).Elem().FieldByIndex(field.Index))
		}
		_, settings := recordOf(t, s)
		mayDiffer := field.Name == "Optional" || field.Name == "StateDir" || field.Name == "HostScratch"
		if err := r.admit(settings); errors.Is(err, spec.ErrConflict) == mayDiffer {
			t.Errorf("another %s: %v", field.Name, err)
		}
	}
	_, settings := recordOf(t, spec.Spec{Off: []spec.Layer{spec.EBPF}})
	if err := r.admit(settings); err != nil {
		t.Errorf("a layer of the host's: %v", err)
	}
	if err := new(record).admit(settings); !errors.Is(err, spec.ErrConflict) {
		t.Errorf("a record without settings: %v", err)
	}
}

func TestBadRecords(t *testing.T) {
	for content, want := range map[string]string{
		`{"version": 2, "settings": []}`: "use a newer version",
		`{"version": 1, "settings": []}`: "damaged",
		`{"vers`:                         "damaged",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readRecord(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func openWith(t *testing.T, l *launcher, s spec.Spec) *restorable {
	p, err := NewPolicy(backend.Config{Spec: s})
	if err != nil {
		t.Fatal(err)
	}
	m, err := l.Prepare(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	session, err := m.Open(t.Context(), p, false)
	if err != nil {
		t.Fatal(err)
	}
	r := newRestorable(session)
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func shell(t *testing.T, s backend.Inside, script string) string {
	t.Helper()
	var out strings.Builder
	p, err := s.Start(t.Context(), backend.Command{Args: []string{"sh", "-c", script}, Stdout: &out})
	if err != nil {
		t.Fatal(err)
	}
	if status, err := p.Wait(); err != nil || status.Code != 0 {
		t.Fatalf("%s: %+v, %v: %s", script, status, err, &out)
	}
	return strings.TrimSpace(out.String())
}

// The VM is not paused here, so only the guest's freezer can stop the command. With
// limits, the command is in a cgroup of its own.
func TestMicroVMForkPointHasCommandsFrozen(t *testing.T) {
	l := testLauncher(t, firecracker.RestoreFile)
	for _, limits := range []cgroup.Limits{{}, {PIDs: 100}} {
		s := openWith(t, l, spec.Spec{Limits: limits})
		shell(t, s, `while :; do date +%s >>/tmp/times; sleep 0.2; done &`)
		var from int64
		err := s.current().Suspend(func() error {
			from = time.Now().Unix()
			time.Sleep(6 * time.Second)
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.FieldsSeq(shell(t, s, `: >>/tmp/times; n=$(wc -l </tmp/times); until [ $(wc -l </tmp/times) -gt $n ]; do sleep 0.2; done; cat /tmp/times`)) {
			if at, _ := strconv.ParseInt(line, 10, 64); at > from+1 && at < from+4 {
				t.Errorf("with limits %+v, the command ran %d s into the suspension", limits, at-from)
			}
		}
	}
}
