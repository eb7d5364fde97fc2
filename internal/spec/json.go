package spec

// ResultJSON is the JSON form of sandbox.Result. It is declared here so that the
// MCP server can derive a schema from it. Its keys are released, and must stay.
type ResultJSON struct {
	ExitCode      int          `json:"exit_code"`
	Reason        string       `json:"reason"`
	Stdout        string       `json:"stdout"`
	Stderr        string       `json:"stderr"`
	StdoutDropped int64        `json:"stdout_dropped"`
	StderrDropped int64        `json:"stderr_dropped"`
	Layers        []Layer      `json:"layers"`
	Denials       []DenialJSON `json:"denials"`
	Usage         UsageJSON    `json:"usage"`

	// A JSON string holds only valid UTF-8. Any other output is repeated here.
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
}

// DenialJSON is a sandbox.Denial in a [ResultJSON].
type DenialJSON struct {
	Kind   DenialKind `json:"kind"`
	Name   string     `json:"name"`
	Count  int        `json:"count"`
	Detail string     `json:"detail,omitempty"`
	Option string     `json:"option,omitempty"`
	Flag   []string   `json:"flag,omitempty"`
}

// UsageJSON is a sandbox.Usage in a [ResultJSON].
type UsageJSON struct {
	WallSeconds float64 `json:"wall_seconds"`
	CPUSeconds  float64 `json:"cpu_seconds"`
	PeakMemory  int64   `json:"peak_memory"`
}
