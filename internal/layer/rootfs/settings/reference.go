package settings

// Original is a settings file of the host, which commands may be shown in place of its copy.
type Original struct {
	Source string // with symlinks resolved
	// Name is its path relative to the private home, or an absolute one if it is always read in place.
	Name string
}

// Reference is a path in a settings file. The copy of that file has the path corrected. For the
// original to work, the path as it is written must lead to Target.
type Reference struct {
	From string // the settings file, with symlinks resolved
	Key  string
	// Written is absolute, starts with "~/", or is relative to the settings file.
	Written string
	// Path is what that means on the host.
	Path string
	// Target is where commands find it: an absolute path, or one relative to the private home.
	Target string
	// Includes is Path with symlinks resolved, if that is a settings file too.
	Includes string
	// Unmet says that the original includes it on a condition which holds only outside.
	Unmet bool
	// Optional says that a tool does well without it.
	Optional bool
}

func (f *filter) refer(r Reference) {
	if f.source == "" || f.git.elsewhere || len(f.References) >= maxFiles {
		return
	}
	if f.onHost(r.Written) != r.Written {
		r.Written = "~" + f.onHost(r.Written)[len(f.Home):]
	}
	r.From = f.source
	f.References = append(f.References, r)
}
