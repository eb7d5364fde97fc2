package changes

import (
	"context"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// shield offers the ledger a layer that shows the host's files as they are before this
// Apply, with a journal that has their baseline. Package checkpoint says what that is for.
func (a *applier) shield(ctx context.Context) error {
	if a.ledger == nil || a.ledger.Shield == nil || len(a.steps) == 0 {
		return nil
	}
	return a.ledger.Shield(func(dir string) error {
		records := &Ledger{Baseline: baseline.New()}
		records.Baseline.Attach(filepath.Join(dir, baseline.Journal), nil)
		copied, whiteouts := map[string]bool{}, map[string][]string{}
		for _, st := range a.steps {
			if a.hidden(st.path) {
				continue
			}
			before := st.found.version
			if before.identity == st.old.identity {
				before = st.old // which has its content
			}
			records.set(st.path, before, a.content, baseline.Record{Stamp: stampOf(&st.found.stat)})
			name := st.path
			if !before.exists() {
				name = path.Dir(name)
				whiteouts[name] = append(whiteouts[name], path.Base(st.path))
			}
			for ; name != "." && !copied[name]; name = path.Dir(name) {
				copied[name] = true
			}
		}
		c := layers.Copier{Map: a.source.Map, Whiteouts: whiteouts, Skip: func(name string, _ *unix.Stat_t) bool { return !copied[name] }}
		if os.Geteuid() != 0 {
			c.Owner = func(*unix.Stat_t) (uid, gid uint32) { return uint32(os.Geteuid()), uint32(os.Getegid()) }
		}
		layer := filepath.Join(dir, state.WorkspaceUpper)
		if err := os.Mkdir(layer, 0o700); err != nil {
			return err
		}
		if err := c.Merge(ctx, layer, fdPath(a.host.fds[0])); err != nil {
			return err
		}
		return records.Baseline.Flush()
	})
}
