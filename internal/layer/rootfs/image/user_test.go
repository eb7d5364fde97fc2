package image

import (
	"math"
	"reflect"
	"testing"
)

const (
	testPasswd = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:1000:1001::/home/app:/bin/sh\nhomeless:x:5:5:::/bin/sh\n"
	testGroup  = "root:x:0:\nstaff:x:50:other,app\nbad:x:no:app\n"
)

func TestLookupUser(t *testing.T) {
	for spec, want := range map[string]User{
		"":          {"root", 0, 0, nil, "/root"},
		"app":       {"app", 1000, 1001, []uint32{50}, "/home/app"},
		"1000":      {"app", 1000, 1001, []uint32{50}, "/home/app"},
		"app:staff": {"app", 1000, 50, nil, "/home/app"},
		":7":        {"root", 0, 7, nil, "/root"},
		"4242":      {"", 4242, 0, nil, "/"},
		"homeless":  {"homeless", 5, 5, nil, "/"},
	} {
		if got, err := lookupUser(spec, testPasswd, testGroup); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", spec, got, err, want)
		}
	}
	for _, spec := range []string{"ghost", "app:ghost", "-1", "4294967295", "4294967296", "0:4294967295"} {
		if got, err := lookupUser(spec, testPasswd, testGroup); err == nil {
			t.Errorf("%q: got %+v", spec, got)
		}
	}
}

func FuzzLookupUser(f *testing.F) {
	f.Add("app:staff", testPasswd, testGroup)
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		if u, err := lookupUser(spec, passwd, group); err == nil && (u.Home[0] != '/' || u.UID == math.MaxUint32) {
			t.Errorf("got %+v", u)
		}
	})
}
