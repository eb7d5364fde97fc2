package e2e

import "github.com/sandbox/sandbox/internal/test/testbox"

// Short names for the helpers that nearly every test here calls.
var (
	newSandbox  = testbox.New
	openSession = testbox.Open
	runCmd      = testbox.Run
	runScript   = testbox.Script
	output      = testbox.Output
	wantOutput  = testbox.WantOutput
	wantRefused = testbox.WantRefused
	wantEnd     = testbox.WantEnd
	startReady  = testbox.StartReady
	makeTree    = testbox.MakeTree
	addFiles    = testbox.AddFiles
	hostFile    = testbox.HostFile
	evalOption  = testbox.EvalOption
	eventually  = testbox.Eventually
)

const patience = testbox.Patience
