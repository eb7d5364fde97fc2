package checkpoint

import "sync"

// An overlay's lowest layer is the host's own directory, so what one session applies
// would show in every other session and checkpoint of that workspace. Apply therefore
// saves the files that it is about to replace as a shield, which the others lay over the
// host's directory until they sync. This file finds those others.

var (
	// shielding is held for writing while a shield is handed out.
	shielding sync.RWMutex

	openMu sync.Mutex
	open   = map[Path]map[*Checkpoint]bool{} // by workspace
)

func (c *Checkpoint) register() {
	workspace := c.Origin.Workspace
	if c.Origin.Kind != Overlay || workspace == "" || c.Origin.InImage {
		return
	}
	openMu.Lock()
	defer openMu.Unlock()
	if open[workspace] == nil {
		open[workspace] = map[*Checkpoint]bool{}
	}
	open[workspace][c] = true
}

func (c *Checkpoint) unregister() {
	workspace := c.Origin.Workspace
	openMu.Lock()
	defer openMu.Unlock()
	delete(open[workspace], c)
	if len(open[workspace]) == 0 {
		delete(open, workspace)
	}
}

// Others returns the open checkpoints of a workspace in this process, except own.
func Others(workspace Path, own *Checkpoint) (others []*Checkpoint) {
	openMu.Lock()
	defer openMu.Unlock()
	for c := range open[workspace] {
		if c != own {
			others = append(others, c)
		}
	}
	return others
}

// OnShield has notify called after c has got a shield, and before the Apply writes anything.
// Clones do not inherit it.
func (c *Checkpoint) OnShield(notify func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onShield = notify
}

// Shield adds a shield to each of the Others.
func Shield(workspace Path, own *Checkpoint, shield *Part) {
	var notify []func()
	shielding.Lock()
	for _, c := range Others(workspace, own) {
		c.mu.Lock()
		if c.stacks != nil {
			c.stacks[Shields] = append(c.stacks[Shields], shield.Hold())
		}
		if c.stacks != nil && c.onShield != nil {
			notify = append(notify, c.onShield)
		}
		c.mu.Unlock()
	}
	shielding.Unlock()
	for _, call := range notify {
		call()
	}
}
