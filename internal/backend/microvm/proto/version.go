package proto

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"

	"github.com/sandbox/sandbox/internal/spec"
)

// Version is the latest version of the protocol, and the one that this module's
// guest speaks. A bundle keeps its guest for good, so the host speaks every
// version from FirstVersion to this one, and a guest's greeting says which.
//
// Frames and existing fields never change, nor does what their values mean. To
// add a field to a message, or to the spec or anything else that one contains,
// raise Version, to 9 say, and tag the field with it and with the names that users know:
//
//	Swap int64 `cbor:",omitempty,omitzero" since:"9" setting:"WithSwap" flag:"--swap"`
//
// The field's zero value has to mean what earlier guests do. When the field is
// unset, it is not sent. When it is set and the guest is too old for it, the host
// returns an error. TestShapeIsPinnedToVersion enforces the tags. Run it once with
// -record, to write the new version's file in testdata.
//
// Version 2 adds ExportUnignored, and lets a stream of changes leave out the holes
// in files.
//
// Version 3 adds the calls that suspend a guest for a snapshot of its session, and
// those of Sync.
//
// Version 4 adds the names for kinds of socket and for nesting to seccomp profiles.
//
// Version 5 adds open files, whole trees in one stream, and the calls from opLstat to
// opDenials.
const Version = 5

// FirstVersion is the version in which a host greets a guest, since every guest
// understands it.
const FirstVersion = 1

// CheckVersion returns an error unless this program can talk to a guest of the
// given version.
func CheckVersion(guest int) error {
	if guest < FirstVersion || guest > Version {
		return fmt.Errorf("its guest program speaks protocol %d, and this program speaks none later than %d", guest, Version)
	}
	return nil
}

// needs returns a conflict if the guest speaks no version as late as since. what names the
// user's call.
func (c *Client) needs(since int, what string) error {
	if c.version >= since {
		return nil
	}
	return spec.Conflict(fmt.Sprintf(
		"%s needs a guest of protocol %d, and the bundle's speaks %d; make the bundle again with `sandbox vm build`",
		what, since, c.version))
}

// CheckSetup returns the error that Open would return for a setting that the guest
// is too old for. It sends nothing.
func (c *Client) CheckSetup(setup *Setup) error {
	return checkSettings(&request{Setup: setup}, c.version)
}

// checkSettings refuses a request that a guest of the given version would carry out
// only in part. The first guests silently skip fields that they do not know.
//
// The error is a conflict rather than ErrUnsupported. That would let
// Optional(MicroVM) run the command on the host's kernel, although this host can
// run microVMs.
func checkSettings(req *request, guest int) error {
	if guest == Version {
		return nil
	}
	tag := laterField(reflect.ValueOf(req), guest)
	if tag == "" {
		return nil
	}
	setting := spec.Option{Go: tag.Get("setting"), CLI: cmp.Or(tag.Get("flag"), tag.Get("setting"))}
	return spec.Conflict(fmt.Sprintf(
		"%s needs a guest of protocol %s, and the bundle's speaks %d; leave it out, or make the bundle again with `sandbox vm build`",
		setting, tag.Get("since"), guest))
}

// laterField returns the tag of the first field in v that is set and is later
// than version, or an empty tag.
func laterField(v reflect.Value, version int) reflect.StructTag {
	switch v.Kind() {
	case reflect.Pointer:
		return laterField(v.Elem(), version)
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			if tag := laterField(element, version); tag != "" {
				return tag
			}
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !field.IsExported() || isUnset(value) {
				continue
			}
			since, _ := strconv.Atoi(field.Tag.Get("since")) // 0 for the first version's fields
			if since > version {
				return field.Tag
			}
			if tag := laterField(value, version); tag != "" {
				return tag
			}
		}
	}
	return ""
}

// isUnset agrees with the encoder's omitempty and omitzero.
func isUnset(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// decodeRequest refuses a request that this guest does not wholly understand. Even
// with an error, it returns as much of the request as it could read.
func decodeRequest(payload []byte) (*request, error) {
	req := new(request)
	_, dec := codec()
	err := dec.Unmarshal(payload, req)
	switch {
	case req.Version < FirstVersion || req.Version > Version:
		return req, fmt.Errorf("the request is in protocol %d, and the guest speaks none later than %d", req.Version, Version)
	case err != nil:
		return req, fmt.Errorf("the request does not fit the guest's protocol %d (%w); make the bundle again with `sandbox vm build`", Version, err)
	}
	return req, nil
}
