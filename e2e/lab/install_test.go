package lab

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// releaseSite maps each path to its content.
type releaseSite map[string]string

func (s releaseSite) with(path, content string) releaseSite {
	s[path], s[path+".sha256"] = content, fmt.Sprintf("%x\n", sha256.Sum256([]byte(content)))
	return s
}

func (s releaseSite) serve(t *testing.T) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, found := s[r.URL.Path]
		if !found {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = fmt.Fprint(w, content)
	}))
	t.Cleanup(server.Close)
	return server
}

func tarGz(t *testing.T, files map[string]string) string {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for name, content := range files {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o555, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, zipped.Close())
	return packed.String()
}

// installKops runs the script with a go that only says what it would compile.
func installKops(t *testing.T, version, url string) (output string, err error) {
	const fakeGo = `#!/bin/sh
case "$*" in
"env GOHOSTOS") echo linux ;;
"env GOHOSTARCH") echo arm64 ;;
*) echo "go $*" ;;
esac
`
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "go"), []byte(fakeGo), 0o700))
	t.Setenv("LAB_CACHE", t.TempDir())
	script := exec.Command("../install-tools.sh", string(kopsTool(version)))
	script.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + bin, "LAB_CACHE=" + os.Getenv("LAB_CACHE"), "LAB_KOPS_URL=" + url}
	printed, err := script.CombinedOutput()
	return string(printed), err
}

func TestKopsIsDownloaded(t *testing.T) {
	image := tarGz(t, map[string]string{
		"manifest.json": "[]", "1.tar.gz": tarGz(t, map[string]string{"etc/passwd": ""}), "2.tar.gz": tarGz(t, map[string]string{"/ko-app/channels": "channels 1.37.0"}),
	})
	site := releaseSite{}.with("/1.37.0/linux/arm64/kops", "kops 1.37.0").with("/1.37.0/images/kops-channels-arm64.tar.gz", image).
		with("/1.32.0/linux/arm64/kops", "kops 1.32.0").with("/1.32.0/linux/arm64/channels", "channels 1.32.0").serve(t)
	for _, version := range []string{"1.37.0", "1.32.0"} {
		output, err := installKops(t, version, site.URL+"/")
		require.NoError(t, err, output)
		require.NotContains(t, output, "compiling")
		require.True(t, HasKops(version))
		for _, name := range []string{"kops", "channels"} {
			program, err := exec.LookPath(kopsTool(version).program(name))
			require.NoError(t, err)
			content, err := os.ReadFile(program)
			require.NoError(t, err)
			require.Equal(t, name+" "+version, string(content))
		}
	}
}

func TestAWrongSumStopsTheInstall(t *testing.T) {
	for _, name := range []string{"kops", "channels"} {
		site := releaseSite{}.with("/1.32.0/linux/arm64/kops", "kops").with("/1.32.0/linux/arm64/channels", "channels")
		site["/1.32.0/linux/arm64/"+name] = "something else"
		output, err := installKops(t, "1.32.0", site.serve(t).URL)
		require.Error(t, err)
		require.Contains(t, output, name+" has the SHA-256 sum")
		require.NotContains(t, output, "compiling")
		require.False(t, HasKops("1.32.0"))
		require.NoFileExists(t, kopsTool("1.32.0").program(name))
	}
}

func TestWhatCannotBeDownloadedIsCompiled(t *testing.T) {
	const path, kops, channels = "/1.36.2/linux/arm64/kops", " k8s.io/kops/cmd/kops@v1.36.2", " k8s.io/kops/channels/cmd/channels@v1.36.2"
	down := releaseSite{}.serve(t)
	down.Close()
	for name, c := range map[string]struct{ url, compiled string }{
		"no URL":            {"", kops + channels},
		"no network":        {down.URL, kops + channels},
		"no sum":            {releaseSite{path: "kops"}.serve(t).URL, kops + channels},
		"a proxy's page":    {releaseSite{path: "Blocked", path + ".sha256": "Blocked"}.serve(t).URL, kops + channels},
		"no channels image": {releaseSite{}.with(path, "kops").serve(t).URL, channels},
	} {
		output, err := installKops(t, "1.36.2", c.url)
		require.NoError(t, err, output)
		require.Contains(t, output, "go install -v"+c.compiled+"\n", name)
	}
}
