//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// processesNaming returns the directories in /proc of those whose command line has a path.
func processesNaming(dir string) (found []string) {
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, name := range commands {
		if command, _ := os.ReadFile(name); bytes.Contains(command, []byte(dir+"/")) {
			found = append(found, filepath.Dir(name))
		}
	}
	return found
}

func requireNothingLeft(t *testing.T, p *process) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		files, err := os.ReadDir(p.tmp)
		assert.NoError(t, err)
		assert.Empty(t, files)
		assert.Empty(t, processesNaming(p.tmp))
	}, time.Minute, 200*time.Millisecond)
}

func TestRehearsalLeavesNothing(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{})
	sre, onlyRead := asDocumentedReader(t, newOperator(t, l))
	args := rehearseWithLabPrograms(t, oneHop, "--use-kubeconfig")
	sre.run(2, args...).says("Grant the role in docs/rehearse.md")
	page, err := os.ReadFile("../docs/rehearse.md")
	require.NoError(t, err)
	apply(t, l, blocksOf(string(page), "yaml")[0])
	kubectl(t, l, "create", "clusterrolebinding", "rehearse", "--clusterrole=kops-safe-upgrade-rehearse", "--user=reader")

	for signal, exitCode := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGKILL: -1} {
		p := sre.start(args...).says("Draining the copy's control-plane nodes")
		var programs []string
		for _, dir := range processesNaming(p.tmp) {
			name, errName := os.ReadFile(dir + "/comm")
			environment, errEnvironment := os.ReadFile(dir + "/environ")
			require.NoError(t, errors.Join(errName, errEnvironment))
			programs = append(programs, strings.TrimSpace(string(name)))
			require.NotRegexp(t, "AWS_|KUBECONFIG|KOPS_", string(environment), "%s has nothing of the user's", name)
		}
		require.Subset(t, programs, []string{"etcd", "kube-apiserver", "kube-controller", "kube-scheduler"})

		require.NoError(t, p.cmd.Process.Signal(signal))
		requireNothingLeft(t, p.exits(exitCode))
		require.Empty(t, fingerprints(t, p.home), "nothing is in the home directory either")
	}
	onlyRead()
}

// programRepository is a file repository that also has the programs, as upstream publishes them.
type programRepository struct {
	t                   *testing.T
	etcdDir, programDir string
	isDamaged           atomic.Bool
	downloads           atomic.Int32
}

var (
	kubernetesProgram = regexp.MustCompile(`^/release/v1\.33\.9/bin/linux/\w+/(kube-apiserver|kube-controller-manager|kube-scheduler|kubelet)(\.sha256)?$`)
	etcdRelease       = regexp.MustCompile(`^/etcd-io/etcd/releases/download/(v[\d.]+)/`)
)

func (r *programRepository) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var content []byte
	name := request.URL.Path
	if match := kubernetesProgram.FindStringSubmatch(name); match != nil {
		content, _ = os.ReadFile(filepath.Join(r.programDir, match[1]))
	} else if match := etcdRelease.FindStringSubmatch(name); match != nil {
		folder := "etcd-" + match[1] + "-linux-" + runtime.GOARCH
		content = r.etcdArchive(folder)
		if path.Base(name) == "SHA256SUMS" {
			_, _ = fmt.Fprintf(w, "%x  %s.tar.gz\n", sha256.Sum256(content), folder)
			return
		}
	}
	// kops only asks for checksums.
	if strings.Contains(name, ".sha256") {
		_, _ = fmt.Fprintf(w, "%x", sha256.Sum256(content))
		return
	}
	if r.isDamaged.Load() && path.Base(name) == "kube-scheduler" {
		content[len(content)/2]++
	}
	r.downloads.Add(1)
	_, _ = w.Write(content)
}

func (r *programRepository) etcdArchive(folder string) []byte {
	program, errRead := os.ReadFile(filepath.Join(r.etcdDir, "etcd"))
	var archive bytes.Buffer
	zipped, errZip := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	members := tar.NewWriter(zipped)
	errHeader := members.WriteHeader(&tar.Header{Name: folder + "/etcd", Mode: 0o755, Size: int64(len(program))})
	_, errWrite := members.Write(program)
	assert.NoError(r.t, errors.Join(errRead, errZip, errHeader, errWrite, members.Close(), zipped.Close()))
	return archive.Bytes()
}

func TestRehearsalDownloadsFromTheFileRepository(t *testing.T) {
	slow(t)
	t.Parallel()
	dirs, err := lab.Binaries("1.33.9")
	require.NoError(t, err)
	repository := &programRepository{t: t, etcdDir: dirs[0], programDir: dirs[1]}
	server := httptest.NewServer(repository)
	t.Cleanup(server.Close)
	l, cache := startLab(t, lab.Options{Set: []string{"spec.assets.fileRepository=" + server.URL}}), t.TempDir()
	sre, args := newOperator(t, l).with("XDG_CACHE_HOME="+cache), []string{"rehearse", "--to", "1.33.9"}

	repository.isDamaged.Store(true)
	sre.run(1, args...).says("kube-scheduler 1.33.9 was not used: its SHA-256 checksum is wrong")
	kept, err := filepath.Glob(cache + "/kops-safe-upgrade/programs/*/kube-scheduler*")
	require.NoError(t, err)
	require.Empty(t, kept)
	require.EqualValues(t, 4, repository.downloads.Swap(0))

	repository.isDamaged.Store(false)
	require.Contains(t, sre.run(0, args...).stdout.String(), "PASSED")
	require.EqualValues(t, 2, repository.downloads.Load(), "what was sound came from the cache")
}
