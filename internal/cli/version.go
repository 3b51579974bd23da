package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release and commit are set by the linker. Without that, they come from what Go recorded of the build.
var release, commit string

func version() string {
	var recordedRelease, recordedCommit string
	if info, ok := debug.ReadBuildInfo(); ok {
		recordedRelease = info.Main.Version
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				recordedCommit = setting.Value
			}
		}
	}
	return fmt.Sprintf("%s, commit %s, %s %s/%s",
		cmp.Or(release, recordedRelease, "unknown"), cmp.Or(commit, recordedCommit, "unknown"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
