package dockerfile

import (
	"errors"
	"strings"
	"testing"
)

// FuzzParse takes a file through all that needs no image. Each failure must name the file.
func FuzzParse(f *testing.F) {
	f.Add("# escape=`\nARG A=1\nFROM a AS b\nENV B=${A:-x} C=${B//x/y}\nEXPOSE 1-3/udp\nSTOPSIGNAL RTMIN+3\n")
	f.Add("\ufeffFROM a\r\nRUN --mount=type=cache,target=$A <<-E\r\n\tx\r\n\tE\r\nCOPY <<'E' /x\nE\nONBUILD RUN x\nHEALTHCHECK NONE")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parse("Dockerfile", strings.NewReader(text))
		if err != nil {
			if failure, ok := errors.AsType[*Error](err); !ok || failure.File != "Dockerfile" {
				t.Fatalf("%v has no place", err)
			}
			return
		}
		for _, from := range r.stages {
			s := &stage{builder: &builder{recipe: r}, vars: variables{"A": "a"}}
			for _, c := range from.Commands {
				if checkSupported(c) == nil && s.expand(c) == nil {
					_ = s.configure(c) // it refuses the steps that change files
				}
			}
		}
	})
}
