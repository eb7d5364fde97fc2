package oci

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

// Option adjusts [Open]. [List] and [Prune] use only [WithStore].
type Option func(*options) error

type options struct {
	store    string
	platform v1.Platform
	pull     Pull
	progress func(Progress)
	limits   image.Limits
}

// StoreAndPlatform is for image.StoreOf.
func (o *options) StoreAndPlatform() (dir, platform string) {
	return o.store, cmp.Or(o.platform.String(), "linux/"+runtime.GOARCH)
}

func gather(opts []Option) (*options, error) {
	o := &options{platform: v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, pull: PullMissing}
	for _, opt := range opts {
		if err := opt(o); err != nil {
			return nil, err
		}
	}
	o.limits = image.Limits{Bytes: cmp.Or(o.limits.Bytes, image.DefaultBytes), Entries: cmp.Or(o.limits.Entries, image.DefaultEntries)}
	return o, nil
}

// WithStore keeps images in dir, which must be the caller's own. The default,
// also for "", is sandbox/images in the user's cache directory, or without one
// /var/tmp/sandbox-images-UID.
func WithStore(dir string) Option {
	return func(o *options) error { o.store = dir; return nil }
}

// WithPlatform chooses among an image's builds by linux/ARCH[/VARIANT]. The
// default, also for "", is this machine's. Another's programs run only through
// an emulator that the host has registered.
func WithPlatform(platform string) Option {
	return func(o *options) error {
		if platform == "" {
			return nil
		}
		p, err := v1.ParsePlatform(platform)
		if err != nil || p.OS != "linux" || p.Architecture == "" {
			return fmt.Errorf("platform %q is not linux/ARCH or linux/ARCH/VARIANT", platform)
		}
		o.platform = *p
		return nil
	}
}

// Pull says when Open asks a registry.
type Pull string

// The times to ask a registry.
const (
	PullMissing Pull = "missing" // only for a reference that the store lacks
	PullAlways  Pull = "always"  // each time, in case the tag has moved
	PullNever   Pull = "never"
)

// WithPull says when to ask the registry. The default is [PullMissing].
func WithPull(when Pull) Option {
	return func(o *options) error {
		if when != PullMissing && when != PullAlways && when != PullNever {
			return fmt.Errorf("pull policy %q is not missing, always or never", when)
		}
		o.pull = when
		return nil
	}
}

// Progress counts the bytes of an image's layers, in their compressed form.
type Progress struct{ Done, Total int64 }

// WithProgress calls report, one call at a time, while an image is fetched and
// unpacked, and not at all for one that is stored. The default is no reports.
func WithProgress(report func(Progress)) Option {
	return func(o *options) error { o.progress = report; return nil }
}

// WithLimits refuses to unpack an image whose layers hold more bytes of files,
// or more entries. The defaults, also for 0, are 128 GiB and 2,000,000.
func WithLimits(bytes int64, entries int) Option {
	return func(o *options) error {
		if bytes < 0 || entries < 0 {
			return errors.New("limits cannot be negative")
		}
		o.limits = image.Limits{Bytes: bytes, Entries: entries}
		return nil
	}
}
