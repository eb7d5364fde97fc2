package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/policy"
)

func tokyo(t *testing.T) []byte {
	t.Helper()
	data, err := os.ReadFile("/usr/share/zoneinfo/Asia/Tokyo")
	if err != nil {
		testenv.Lacks(t, "tzdata", err.Error())
	}
	return data
}

func TestTimeZoneAndLanguageCarryOver(t *testing.T) {
	testenv.Heavy(t)
	u := userWith(t)
	plain, own := u.env, u.write(u.home+"/zone", string(tokyo(t)))
	with := func(env ...string) *user {
		u.env = slices.Concat(plain, env)
		return u
	}
	for _, zone := range []string{"Asia/Tokyo", ":Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo", ":" + own, own, "JST-9"} {
		with("TZ="+zone).run("date", "+%Z%z").want(0).prints("JST+0900\n")
	}
	with("TZ=Asia/Tokyo").run("-e", "TZ=UTC", "date", "+%z").prints("+0000\n")
	const show = `echo "$LANG|$LANGUAGE|$LC_TIME|$LC_ALL|$NO_COLOR|$LC_SECRET"`
	with("LANG=POSIX", "LANGUAGE=de", "LC_TIME=C", "LC_ALL=C", "NO_COLOR=1", "LC_SECRET=x").run("-c", show).prints("POSIX|de|C|C|1|\n")
	u.run("-e", "LANG=C.UTF-8", "-c", show).prints("C.UTF-8||||1|\n")
	with("LANG=").run("-c", show).prints("C.UTF-8|||||\n")
	with("LANG=xx_XX", "LOCPATH="+u.home).run("-c", show).prints("C.UTF-8|||||\n")
}

func TestAnImageGetsOnlyWhatNeedsNoFile(t *testing.T) {
	testenv.Heavy(t)
	tokyo(t)
	for name, value := range map[string]string{"TZ": "Asia/Tokyo", "TZDIR": "", "LANG": "de_DE.UTF-8", "LC_ALL": "de_DE.UTF-8"} {
		t.Setenv(name, value)
	}
	env := userEnv(&policy.Policy{Image: policy.Image{Ref: "any"}})
	if !slices.Contains(env, "TZ=JST-9") || strings.Contains(strings.Join(env, " "), "de_DE") {
		t.Errorf("got %q", env)
	}
}
