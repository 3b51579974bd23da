package programs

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
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var target = model.Version{Major: 1, Minor: 33, Patch: 9}

func saying(text string) string { return "#!/bin/sh\necho '" + text + "'\n" }

func directoryWith(t *testing.T, text string, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(saying(text)), 0o700))
	}
	return dir
}

func TestDirectoriesAreToldApartByVersion(t *testing.T) {
	far, near := directoryWith(t, "Kubernetes v1.33.1", OfKubernetes...), directoryWith(t, "Kubernetes v1.33.7-eks-1", OfKubernetes[:3]...)
	next, etcd := directoryWith(t, "Kubernetes v1.34.0", OfKubernetes[:3]...), directoryWith(t, "etcd Version: 3.4.16", Etcd)
	source, err := InDirectories(t.Context(), []string{next, far, near, etcd})
	require.NoError(t, err)

	set, notes, err := ForHop(t.Context(), source, target)
	require.NoError(t, err)
	require.Equal(t, filepath.Join(near, "kube-scheduler"), set["kube-scheduler"].Path)
	require.Equal(t, filepath.Join(far, "kubelet"), set["kubelet"].Path)
	require.Equal(t, []string{"Kubernetes 1.33.7 stood in for 1.33.9.", "Kubernetes 1.33.1 stood in for 1.33.9."}, notes)

	set, notes, err = ForHop(t.Context(), source, model.Version{Major: 1, Minor: 34})
	require.NoError(t, err)
	require.NotContains(t, set, "kubelet")
	require.Len(t, notes, 1)
	require.Contains(t, notes[0], "The kubelet's settings for 1.34.0 were not tried: --binaries has no kubelet 1.34")

	_, err = source.Find(t.Context(), Etcd, model.Version{Major: 3, Minor: 6})
	require.NoError(t, err)
}

func TestAMissingProgramSaysWhatIsThere(t *testing.T) {
	other, broken := directoryWith(t, "Kubernetes v1.32.3", "kube-apiserver"), directoryWith(t, "hello", "kube-apiserver")
	source, err := InDirectories(t.Context(), []string{other, broken})
	require.NoError(t, err)

	_, _, err = ForHop(t.Context(), source, target)

	require.Equal(t, fault.Usage, fault.KindOf(err))
	require.ErrorContains(t, err, "--binaries has no kube-apiserver 1.33")
	require.ErrorContains(t, err, other+"/kube-apiserver is 1.32.3")
	require.ErrorContains(t, err, `reports no version, but "hello"`)
}

func TestOtherSystemsArePointedToTheImage(t *testing.T) {
	require.NoError(t, Available("linux"))
	err := Available("darwin")
	require.ErrorContains(t, err, "only for Linux, and this system is darwin")
	require.Contains(t, fault.FixOf(err), "container image")
}

// site serves files, and counts the requests.
func site(t *testing.T, files map[string]string) (url string, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if content, found := files[r.URL.Path]; found {
			_, _ = w.Write([]byte(content))
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

const schedulerPath = "/release/v1.33.9/bin/linux/arm64/kube-scheduler"

func checksum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func soundScheduler() map[string]string {
	program := saying("Kubernetes v1.33.9")
	return map[string]string{schedulerPath: program, schedulerPath + ".sha256": checksum(program)}
}

func downloadsFrom(t *testing.T, repository, upstream string) Downloads {
	cache := t.TempDir()
	return Downloads{
		Client: http.DefaultClient, Repository: repository, KubernetesSite: upstream, EtcdSite: upstream, OS: "linux", Architecture: "arm64",
		Cache: cache, Partial: filepath.Join(cache, "partial"), Log: zap.NewNop(),
	}
}

func TestDownloadIsCachedUntilItIsDamaged(t *testing.T) {
	repository, asked := site(t, soundScheduler())
	upstream, askedUpstream := site(t, nil)
	downloads := downloadsFrom(t, repository+"/", upstream)
	find := func() Program {
		program, err := downloads.Find(t.Context(), "kube-scheduler", target)
		require.NoError(t, err)
		require.Equal(t, target, program.Version)
		return program
	}

	find()
	program := find()
	require.EqualValues(t, 2, asked.Load())

	require.NoError(t, os.WriteFile(program.Path, []byte(saying("Kubernetes v1.0.0")), 0o700))
	find()
	require.EqualValues(t, 4, asked.Load())
	require.Zero(t, askedUpstream.Load())
}

func TestUpstreamHasWhatTheRepositoryLacks(t *testing.T) {
	repository, _ := site(t, nil)
	upstream, _ := site(t, soundScheduler())
	downloads := downloadsFrom(t, strings.Replace(repository, "://", "://user:hunter2@", 1), upstream)

	_, err := downloads.Find(t.Context(), "kube-scheduler", target)
	require.NoError(t, err)

	_, err = downloads.Find(t.Context(), "kube-apiserver", target)
	require.ErrorContains(t, err, repository+"/release/v1.33.9/bin/linux/arm64/kube-apiserver.sha256: status 404; "+upstream)
	require.NotContains(t, err.Error(), "hunter2")
	require.Contains(t, fault.FixOf(err), "--binaries")
}

func TestAProgramWithoutItsChecksumIsNeverRun(t *testing.T) {
	for name, test := range map[string]struct{ checksum, says string }{
		"wrong":      {checksum("another"), "its SHA-256 checksum is wrong"},
		"a web page": {"<html>Sign in</html>", "has no checksum for kube-scheduler"},
		"endless":    {strings.Repeat("0", 2<<20), "too large"},
	} {
		t.Run(name, func(t *testing.T) {
			ran := filepath.Join(t.TempDir(), "ran")
			upstream, _ := site(t, map[string]string{schedulerPath: "#!/bin/sh\n: >" + ran, schedulerPath + ".sha256": test.checksum})
			downloads := downloadsFrom(t, "", upstream)

			_, err := downloads.Find(t.Context(), "kube-scheduler", target)

			require.ErrorContains(t, err, test.says)
			require.NoFileExists(t, ran)
			kept, _ := filepath.Glob(downloads.Cache + "/kube-scheduler-*/*")
			require.Empty(t, kept)
		})
	}
}

func TestAWrongChecksumIsNotPassedOverForUpstream(t *testing.T) {
	files := soundScheduler()
	files[schedulerPath] += "# changed"
	repository, _ := site(t, files)
	upstream, asked := site(t, soundScheduler())

	_, err := downloadsFrom(t, repository, upstream).Find(t.Context(), "kube-scheduler", target)

	require.ErrorIs(t, err, errWrongChecksum)
	require.Zero(t, asked.Load())
}

func TestEtcdComesOutOfItsArchive(t *testing.T) {
	const folder, name = "/etcd-io/etcd/releases/download/v3.5.21/", "etcd-v3.5.21-linux-arm64"
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	members := tar.NewWriter(zipped)
	for _, member := range []string{"etcdctl", "etcd"} {
		program := saying(member + " Version: 3.5.21")
		require.NoError(t, members.WriteHeader(&tar.Header{Name: name + "/" + member, Size: int64(len(program))}))
		_, err := members.Write([]byte(program))
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(members.Close(), zipped.Close()))
	upstream, _ := site(t, map[string]string{
		folder + name + ".tar.gz": archive.String(),
		folder + "SHA256SUMS":     checksum("other") + "  etcd-v3.5.21-linux-amd64.tar.gz\n" + checksum(archive.String()) + "  " + name + ".tar.gz\n",
	})
	version := model.Version{Major: 3, Minor: 5, Patch: 21}

	program, err := downloadsFrom(t, "s3://private", upstream).Find(t.Context(), Etcd, version)

	require.NoError(t, err)
	require.Equal(t, version, program.Version)
}
