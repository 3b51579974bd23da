//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// No engine builds the image here. This is the step that can be run without one.
func TestTheImageTakesKopsOnlyWithItsSum(t *testing.T) {
	dockerfile, err := os.ReadFile("../Dockerfile")
	require.NoError(t, err)
	step := regexp.MustCompile(`(?m)^RUN (release=(?:.*\\\n)*.*)`).FindSubmatch(dockerfile)[1]
	sum := &fstest.MapFile{Data: fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte("kops")))}
	site := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"1.37.0/linux/arm64/kops": {Data: []byte("kops")}, "1.37.0/linux/arm64/kops.sha256": sum,
		"1.36.2/linux/arm64/kops": {Data: []byte("something else")}, "1.36.2/linux/arm64/kops.sha256": sum,
		"1.35.0/linux/arm64/kops": {Data: []byte("kops")},
	}))
	defer site.Close()
	for version, isTaken := range map[string]bool{"1.37.0": true, "1.36.2": false, "1.35.0": false, "9.9.9": false, "": false} {
		run := exec.CommandContext(t.Context(), "/bin/sh", "-c", string(step))
		run.Dir, run.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "KOPS_SITE=" + site.URL, "KOPS_VERSION=" + version, "TARGETARCH=arm64"}
		output, err := run.CombinedOutput()
		require.Equal(t, isTaken, err == nil, "%s: %s", version, output)
		_, err = exec.LookPath(filepath.Join(run.Dir, "bin", "kops"))
		require.Equal(t, isTaken, err == nil, version)
	}
}
