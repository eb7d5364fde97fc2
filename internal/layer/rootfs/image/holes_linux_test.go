package image_test

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

// Reading the holes would take many minutes, and they are over the size limit.
func TestSaveSkipsHoles(t *testing.T) {
	const size, middle = 1 << 40, 1 << 39
	lower, upper := t.TempDir(), t.TempDir()
	for _, name := range []string{lower + "/old", upper + "/new"} {
		f, err := os.Create(name)
		it.Must(t, err)
		_, err = f.WriteAt([]byte("data"), middle)
		it.Must(t, errors.Join(err, f.Truncate(size), f.Close()))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	saved, err := image.Save(ctx, image.Destination{Dir: it.TempDir(t) + "/saved"}, lease(t, image.Dir(lower)), []image.Upper{{Dir: upper, At: "/"}})
	it.Must(t, err)
	for _, name := range []string{"/old", "/new"} {
		f, err := os.Open(lease(t, saved).Lower.Dirs[0] + name)
		it.Must(t, err)
		var st syscall.Stat_t
		data := make([]byte, 4)
		_, err = f.ReadAt(data, middle)
		it.Must(t, errors.Join(err, syscall.Fstat(int(f.Fd()), &st), f.Close()))
		if string(data) != "data" || st.Size != size || st.Blocks*512 > 4<<20 {
			t.Errorf("%s has %q, %d bytes and %d blocks", name, data, st.Size, st.Blocks)
		}
	}
}
