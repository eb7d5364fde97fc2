package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const secret, mask = "s3cr3t/v&lue+key", "PLACEHOLDER_0123"

var set = Set{}.With(secret, mask)

func chunks(parts ...string) io.Reader {
	var readers []io.Reader
	for _, p := range parts {
		readers = append(readers, strings.NewReader(p))
	}
	return io.MultiReader(readers...)
}

func TestEncodedFormsAreMasked(t *testing.T) {
	quoted, _ := json.Marshal(secret)
	texts := []string{secret, url.QueryEscape(secret), string(quoted)}
	for _, user := range []string{"", "a:", "ab:", "abc:"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(user+secret+"!")))
	}
	for _, text := range texts {
		if got := set.String(text); !strings.Contains(got, mask) || len(got) != len(text) {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestHeader(t *testing.T) {
	h := http.Header{"Echo": {"a", "Bearer tok-en12"}, "X-Tok-En12": {"b"}}
	Set{}.With("tok-en12", mask).Header(h)
	if len(h) != 1 || !slices.Equal(h["Echo"], []string{"a", "Bearer PLACEHOL"}) {
		t.Errorf("got %v", h)
	}
}

func TestOnlyTheLastWordIsHeldBack(t *testing.T) {
	broken := errors.New("broken")
	word := Set{}.With("sk-0123/ab+c", mask)
	for _, c := range []struct {
		set        Set
		text, want string
	}{
		{word, "data: x\n\n", "data: x\n\n"}, {word, `{"a":"sk"}`, `{"a":"sk"}`}, {word, "$ ", "$ "},
		{word, "key sk-0", "key "}, {word, "key sk-1", "key "}, {word, "key other", "key "},
		{set, "data: x\n\n", "data: x\n\n"}, {set, "a\nkey s3cr", "a\n"}, {set, "a\nkey nope", "a\n"},
	} {
		got, err := io.ReadAll(c.set.Reader(io.MultiReader(chunks(c.text), iotest.ErrReader(broken))))
		if string(got) != c.want || !errors.Is(err, broken) {
			t.Errorf("%q gave %q, %v", c.text, got, err)
		}
	}
	message := "\x00\x00\x00\x00\x12" + secret + "s3"
	got, _ := io.ReadAll(set.GRPC(io.MultiReader(chunks(message[:3], message[3:9], message[9:]), iotest.ErrReader(broken))))
	if want := message[:5] + mask + "s3"; string(got) != want {
		t.Errorf("gRPC gave %q", got)
	}
}

func TestBulkDataAtEveryOffset(t *testing.T) {
	for _, secret := range []string{"k3y", "k3y4567", secret, strings.Repeat(secret, 9)} {
		set := Set{}.With(secret, mask)
		for offset := range 2 * maxStride {
			text := strings.Repeat("-", offset) + secret + strings.Repeat("-", 5000) + secret
			var out strings.Builder
			_, err := io.Copy(&out, set.Reader(strings.NewReader(text)))
			if got := out.String(); err != nil || strings.Contains(got, secret) || got != set.String(text) {
				t.Fatalf("%q at %d was not masked: %v", secret, offset, err)
			}
		}
	}
}

func TestEveryFormAtEveryCut(t *testing.T) {
	for _, secret := range []string{secret, "sk-0123/ab+c=", "two words\té\""} {
		set := Set{}.With(secret, mask)
		for _, n := range set.needles {
			text := "a " + string(n.text) + string(n.text) + "z"
			for cut := range len(text) {
				got, _ := io.ReadAll(set.Reader(io.MultiReader(chunks(text[:cut]), iotest.OneByteReader(chunks(text[cut:])))))
				if len(got) != len(text) || set.String(string(got)) != string(got) || !strings.Contains(string(got), mask[:8]) {
					t.Fatalf("%q cut at %d became %q", text, cut, got)
				}
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add("a"+secret+secret+"s3c", uint8(1))
	f.Add("s3s3"+secret[:9]+secret, uint8(5))
	f.Fuzz(func(t *testing.T, text string, step uint8) {
		var parts []string
		for part := range slices.Chunk([]byte(text), int(step)+1) {
			parts = append(parts, string(part))
		}
		got, err := io.ReadAll(set.Reader(chunks(parts...)))
		if err != nil || len(got) != len(text) || bytes.Contains(got, []byte(secret)) {
			t.Errorf("%q became %q, %v", text, got, err)
		}
		sieved := stream{set: set, sieve: newSieve(set)}
		if out := sieved.push([]byte(text), true); bytes.Contains(out, []byte(secret)) {
			t.Errorf("the sieve missed the secret in %q", text)
		}
		if set.String(text) == text && string(got) != text {
			t.Errorf("harmless %q became %q", text, got)
		}
	})
}

func frame(first byte, payload string) string {
	return string(appendHeader(nil, first, uint64(len(payload)))) + payload
}

// messages reassembles a stream of frames.
func messages(t *testing.T, stream []byte) (list []string) {
	var current []byte
	for ws := newWebSocket(Set{}, bytes.NewReader(stream)); ; {
		first, size, err := ws.readHeader()
		if err != nil {
			return list
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(ws.in, payload); err != nil {
			t.Fatal(err)
		}
		if first&controlBit != 0 {
			list = append(list, "control "+string(payload))
		} else if current = append(current, payload...); first&finBit != 0 {
			list, current = append(list, string(current)), nil
		}
	}
}

func TestWebSocket(t *testing.T) {
	long := strings.Repeat("-", 70000)
	stream := frame(0x81, "ends in s3") + frame(0x01, "a "+secret[:5]) + frame(0x89, secret) + frame(0x00, "") +
		frame(0x00, secret[5:9]) + frame(0x80, secret[9:]) + frame(0x82, long+secret) + frame(0x81, "")
	want := []string{"ends in s3", "control " + mask, "a " + mask, long + mask, ""}
	for _, r := range []io.Reader{chunks(stream), iotest.OneByteReader(chunks(stream))} {
		out, err := io.ReadAll(set.WebSocket(r))
		if got := messages(t, out); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %.30q, %v", got, err)
		}
	}
	if out, err := io.ReadAll(set.WebSocket(chunks(frame(0xc1, "deflated")))); err == nil || len(out) > 0 {
		t.Errorf("a compressed frame gave %q, %v", out, err)
	}
}
