package cli

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"runtime"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/report"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

func runRehearse(ctx context.Context, in *invocation) error {
	if in.settings.request.Target == nil {
		return fault.New(fault.Usage, "no version is named").WithFix("Pass --to, as in `%s rehearse --to 1.31.9`.", program)
	}
	if in.settings.format == "html" {
		in.log.Warn("A rehearsal has no HTML form, so it is shown as text. It has --format markdown.")
	}
	downloads := in.downloads()
	dismiss, err := child.RemoveIfKilled(in.scratch, in.logFile.Name(), downloads.Partial)
	if err != nil {
		return err
	}
	defer func() {
		// The copy goes now, so that no moment is left in which a kill would leave it behind.
		_, _ = os.RemoveAll(in.scratch), os.RemoveAll(downloads.Partial)
		dismiss()
	}()

	// A fault in --binaries is found before anything is read.
	var source programs.Source = downloads
	if dirs := (&reader{flags: in.flags}).list("binaries", ""); len(dirs) > 0 {
		source, err = programs.InDirectories(ctx, dirs)
	} else {
		err = programs.Available(downloads.OS)
	}
	if err != nil {
		return err
	}
	subject, err := in.readSubject(ctx)
	if err != nil {
		return err
	}
	downloads.Repository = ptr.Deref(ptr.Deref(subject.Spec.Cluster.Assets, v1alpha2.AssetsSpec{}).FileRepository, "")
	dir, err := os.MkdirTemp(in.scratch, "copy-")
	if err != nil {
		return err
	}
	if in.rehearsal, err = rehearse.Run(ctx, subject, source, dir, in.log); err != nil {
		return err
	}
	if in.settings.format == "markdown" {
		in.show(report.RehearsalMarkdown(*in.rehearsal))
	} else {
		in.show(output.RehearsalText(*in.rehearsal, in.flags.Bool("verbose")))
	}
	return in.rehearsal.Err()
}

func (in *invocation) downloads() *programs.Downloads {
	// Without a home, the downloads last for this rehearsal only.
	cache := in.scratch
	if dir, err := os.UserCacheDir(); err == nil {
		cache = filepath.Join(dir, program, "programs")
	}
	return &programs.Downloads{
		Client: http.DefaultClient, KubernetesSite: programs.KubernetesSite, EtcdSite: programs.EtcdSite, OS: runtime.GOOS, Architecture: runtime.GOARCH,
		Cache: cache, Partial: filepath.Join(cache, "partial-"+filepath.Base(in.scratch)), Log: in.log,
	}
}

func (in *invocation) readSubject(ctx context.Context) (rehearse.Subject, error) {
	defer in.whileChecking()()
	c, err := in.open(ctx)
	if err != nil {
		return rehearse.Subject{}, err
	}
	request, cluster := in.settings.request, c.service.Cluster
	kops, err := c.kops(ctx, request.Options())
	if err != nil {
		return rehearse.Subject{}, err
	}
	return c.service.RehearsalSubject(ctx, request, upgrade.RehearsalReads{
		Objects: c.kubeClient(kops, request.Options()).Inspector().EachObject,
		Render:  kops.Inspector(cluster, c.openBucket).RenderWhole, InstanceSize: c.account.Inspector(cluster).InstanceSize,
	})
}
