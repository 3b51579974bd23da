package cli

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"runtime"

	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/downgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// programs are those in --binaries, or else the downloads.
func (in *invocation) programs(ctx context.Context, downloads *programs.Downloads) (programs.Source, error) {
	if dirs := (&reader{flags: in.flags}).list("binaries", ""); len(dirs) > 0 {
		return programs.InDirectories(ctx, dirs)
	}
	return downloads, programs.Available(downloads.OS)
}

func (in *invocation) downloads() *programs.Downloads {
	// Without a home, the downloads last for this command only.
	cache := in.scratch
	if dir, err := os.UserCacheDir(); err == nil {
		cache = filepath.Join(dir, program, "programs")
	}
	return &programs.Downloads{
		Client: http.DefaultClient, KubernetesSite: programs.KubernetesSite, EtcdSite: programs.EtcdSite, OS: runtime.GOOS, Architecture: runtime.GOARCH,
		Cache: cache, Partial: filepath.Join(cache, "partial-"+filepath.Base(in.scratch)), Log: in.log,
	}
}

func fileRepositoryOf(spec inspect.Spec) string {
	return ptr.Deref(ptr.Deref(spec.Cluster.Assets, v1alpha2.AssetsSpec{}).FileRepository, "")
}

// olderServer asks the API server of an earlier version about a cluster's objects.
type olderServer struct {
	*invocation
	kops    checks.KopsInspector
	cluster kube.Inspector
}

func (o olderServer) misfits(ctx context.Context, boot model.Boot, etcd model.Version) (misfits []inspect.Misfit, err error) {
	spec, err := o.kops.Spec(ctx)
	if err != nil {
		return nil, err
	}
	downloads, server := o.downloads(), downgrade.Server{Boot: boot, Etcd: etcd, Log: o.log}
	downloads.Repository = fileRepositoryOf(spec)
	if server.Source, err = o.programs(ctx, downloads); err != nil {
		return nil, err
	}
	if server.Dir, err = os.MkdirTemp(o.scratch, "older-"); err != nil {
		return nil, err
	}
	dismiss, err := child.RemoveIfKilled(server.Dir, downloads.Partial)
	if err != nil {
		return nil, err
	}
	defer func() {
		_, _ = os.RemoveAll(server.Dir), os.RemoveAll(downloads.Partial)
		dismiss()
	}()
	o.log.Info("Asking the API server of " + boot.Version.String() + ", on this machine, about the cluster's objects")
	err = server.With(ctx, func(ctx context.Context, older *rest.Config) error {
		return o.cluster.WithConfig(ctx, "reading the cluster's objects", func(live *rest.Config) (err error) {
			misfits, err = downgrade.Misfits(ctx, live, older)
			return err
		})
	})
	return misfits, err
}
