package cli

import (
	"context"
	"os"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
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
	source, err := in.programs(ctx, downloads)
	if err != nil {
		return err
	}
	subject, err := in.readSubject(ctx)
	if err != nil {
		return err
	}
	downloads.Repository = fileRepositoryOf(subject.Spec)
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
