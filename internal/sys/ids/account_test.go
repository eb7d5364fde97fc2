package ids

import (
	"slices"
	"strings"
	"testing"
)

func TestBadLinesHideNoOthers(t *testing.T) {
	for _, length := range []int{maxPasswdLine - 1, maxPasswdLine, maxGroupLine - 1, maxGroupLine, 2 * maxGroupLine} {
		long := "long:x:no:no::" + strings.Repeat("x", length-15) + "\n"
		d := Database{
			Passwd: []byte("+::::::\n\nbad:x:-1:0::/:\nshort:x:1:1\n" + long + "me:x:5:6:Me:/home/me:/bin/sh\r\n"),
			Group:  []byte("bad:x:no:me\n" + long + "staff:x:50:other,me\nagain:x:50:me\nothers:x:51:meek"),
		}
		if got := parseAccounts(d.Passwd); !slices.Equal(got, []Account{{"me", 5, 6, "/home/me"}}) {
			t.Errorf("with a line of %d bytes: accounts %v", length, got)
		}
		if got := d.GroupsOf("me"); !slices.Equal(got, []uint32{50}) {
			t.Errorf("with a line of %d bytes: groups %v", length, got)
		}
	}
}

func TestLookUp(t *testing.T) {
	d := Database{
		Passwd: []byte("me:x:5:6::/home/me:/bin/sh\nalias:x:5:7::/:/bin/sh\n9:x:10:10::/:/bin/sh\n"),
		Group:  []byte("staff:x:50:\nshort:x:51\n"),
	}
	for text, want := range map[string]Account{
		"me":         {"me", 5, 6, "/home/me"},
		"5":          {"me", 5, 6, "/home/me"},
		"alias":      {"alias", 5, 7, "/"},
		"me:staff":   {"me", 5, 50, "/home/me"},
		"me:short":   {"me", 5, 51, "/home/me"},
		"9":          {"", 9, 9, ""},
		"9:0":        {"", 9, 0, ""},
		"2147483647": {"", 1<<31 - 1, 1<<31 - 1, ""},
	} {
		if got, err := d.lookUp(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"ghost", "me:ghost", "me:", ":5", "-1", "2147483648", "5:2147483648"} {
		if got, err := d.lookUp(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestIDsUseAll32Bits(t *testing.T) {
	db := Database{
		Passwd: []byte("wide:x:3000000000:1000::/home/wide:/bin/sh\n#old:x:3000000001:1::/:\nover:x:4294967296:1::/:\n"),
		Group:  []byte("staff:x:3000000002:other,wide\n"),
	}
	if got, _ := db.ByUID(3000000000); got != (Account{"wide", 3000000000, 1000, "/home/wide"}) {
		t.Errorf("got %+v", got)
	}
	if got := db.GroupsOf("wide"); !slices.Equal(got, []uint32{3000000002}) {
		t.Errorf("its groups are %v", got)
	}
	if all := parseAccounts(db.Passwd); len(all) != 1 {
		t.Errorf("a comment or an impossible id counts: %+v", all)
	}
}
