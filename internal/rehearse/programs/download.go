package programs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The sites of the projects' own releases.
const (
	KubernetesSite = "https://dl.k8s.io"
	EtcdSite       = "https://github.com"
)

// Downloads fetches programs once, and keeps them.
type Downloads struct {
	Client *http.Client
	// Repository is the cluster's file repository, if it has one. It is asked first.
	Repository               string
	KubernetesSite, EtcdSite string
	// OS and Architecture are this machine's, as Go spells them.
	OS, Architecture string
	// Cache keeps the programs. Partial is a directory on the same file system, which the caller removes.
	Cache, Partial string
	Log            *zap.Logger
}

// release is a published file, by its paths on a site. A file repository has the same paths.
type release struct {
	site, file, checksums string
	// member is the program's name in an archive.
	member string
}

func (d Downloads) releaseOf(name string, version model.Version) release {
	if name != Etcd {
		file := fmt.Sprintf("/release/v%s/bin/%s/%s/%s", version, d.OS, d.Architecture, name)
		return release{site: d.KubernetesSite, file: file, checksums: file + ".sha256"}
	}
	folder, archive := fmt.Sprintf("/etcd-io/etcd/releases/download/v%s/", version), fmt.Sprintf("etcd-v%s-%s-%s", version, d.OS, d.Architecture)
	return release{site: d.EtcdSite, file: folder + archive + ".tar.gz", checksums: folder + "SHA256SUMS", member: archive + "/etcd"}
}

// Available says whether there is anything to download for a system.
func Available(system string) error {
	if system == "linux" {
		return nil
	}
	return fault.New(fault.Usage, "Kubernetes publishes its API server, controller manager and scheduler only for Linux, and this system is %s", system).
		WithFix("Run rehearse in the container image that the project's Dockerfile builds, or pass --binaries DIR with builds of your own.")
}

// Find returns the very version that is asked for.
func (d Downloads) Find(ctx context.Context, name string, version model.Version) (Program, error) {
	dir := filepath.Join(d.Cache, fmt.Sprintf("%s-%s-%s-%s", name, version, d.OS, d.Architecture))
	path := filepath.Join(dir, name)
	if !isIntact(path) {
		if err := d.download(ctx, name, version, path); err != nil {
			return Program{}, err
		}
	}
	program, err := identify(ctx, name, path)
	if err != nil {
		return Program{}, fault.New(fault.Usage, "%w", missingError{err}).WithFix("Pass --binaries DIR with builds that run on this machine.")
	}
	return program, nil
}

// isIntact holds for a cached program that is as it was when it was checked.
func isIntact(path string) bool {
	recorded, errRecorded := os.ReadFile(path + ".sha256")
	actual, errActual := checksumOfFile(path)
	return errRecorded == nil && errActual == nil && string(recorded) == actual
}

func (d Downloads) download(ctx context.Context, name string, version model.Version, path string) error {
	if err := errors.Join(os.MkdirAll(d.Partial, 0o700), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return fault.New(fault.Usage, "the cache for downloads cannot be written: %w", err).WithFix("Set XDG_CACHE_HOME to a directory that you can write to.")
	}
	wanted, partial := d.releaseOf(name, version), filepath.Join(d.Partial, name)
	sites := []string{wanted.site}
	// A repository in S3 that is named by s3:// cannot be read without AWS's signature.
	if strings.HasPrefix(d.Repository, "http") {
		sites = []string{strings.TrimSuffix(d.Repository, "/"), wanted.site}
	}
	d.Log.Info(fmt.Sprintf("Downloading %s %s", name, version))
	var failures []string
	for _, site := range sites {
		err := d.fetch(ctx, site, wanted, partial)
		switch {
		case err == nil:
			return keep(partial, path)
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errWrongChecksum):
			return fault.New(fault.Failed, "%s %s was not used: %w", name, version, err).
				WithFix("Try again. If it stays so, that copy is damaged or has been changed: replace it, or pass --binaries DIR.")
		}
		failures = append(failures, err.Error())
	}
	return fault.New(fault.Failed, "%s %s could not be downloaded: %s", name, version, strings.Join(failures, "; ")).
		WithFix("Check the version and HTTPS_PROXY, or pass --binaries DIR.")
}

// keep renames, so that another rehearsal never sees half a program.
func keep(partial, path string) error {
	sum, err := checksumOfFile(partial)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path+".sha256", []byte(sum), 0o600), os.Rename(partial, path))
}
