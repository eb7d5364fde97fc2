package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Size is a number of bytes. As text it takes a unit, and every unit is a power
// of 1024: "512M", "512MB" and "512 MiB" are the same.
type Size int64

// UnmarshalText parses a size.
func (s *Size) UnmarshalText(text []byte) error {
	t := strings.TrimSpace(string(text))
	if strings.HasSuffix(t, "i") {
		t += "B" // as Kubernetes writes it
	}
	number := strings.TrimRight(t, " kKmMgGtTpPiIbB")
	n, err := units.RAMInBytes(t)
	// The library accepts any float, such as "1e9" or "NaN". It also rounds a fraction
	// of a byte down to 0, which would mean "no limit".
	if err != nil || strings.Trim(number, "0123456789.") != "" || n < 0 || n > 1<<60 || n == 0 && strings.Trim(number, "0.") != "" {
		return fmt.Errorf("%.40q is not a size such as 512M or 1.5GiB", text)
	}
	*s = Size(n)
	return nil
}

// Duration is a length of time. As text it needs a unit: "90s", "1h30m".
type Duration time.Duration

// UnmarshalText parses a duration.
func (d *Duration) UnmarshalText(text []byte) error {
	n, err := time.ParseDuration(strings.TrimSpace(string(text)))
	if err != nil || n < 0 {
		return fmt.Errorf("%.40q is not a duration such as 30s, 5m or 1h30m", text)
	}
	*d = Duration(n)
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }
