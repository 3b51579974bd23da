package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/report"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func runUpgrade(ctx context.Context, in *invocation) error {
	if in.settings.request.Target == nil {
		return fault.New(fault.Usage, "no version is named").WithFix("Pass --to, as in --to 1.31.9. `%s roll` keeps the version, and `%[1]s resume` continues a run.", program)
	}
	return runSteps(ctx, in, in.settings.request)
}

func runRoll(ctx context.Context, in *invocation) error {
	return runAtTodaysVersion(ctx, in, state.KindRoll)
}

func runRollback(ctx context.Context, in *invocation) error {
	if in.flags.Bool("control-plane") {
		return runAtTodaysVersion(ctx, in, state.KindControlPlaneRollback)
	}
	return runAtTodaysVersion(ctx, in, state.KindRollback)
}

func runAtTodaysVersion(ctx context.Context, in *invocation, kind state.RunKind) error {
	request := in.settings.request
	if request.Target != nil && in.isTyped("to") {
		command := in.flags.Command.Name
		return fault.New(fault.Usage, "%s takes no --to", command).WithFix("Leave out --to; or, to upgrade, leave out %s.", command)
	}
	request.Kind, request.Target, request.Via, request.RollEveryMinor = kind, nil, nil, false
	return runSteps(ctx, in, request)
}

func runResume(ctx context.Context, in *invocation) error {
	request := in.settings.request
	request.OnlyResume = true
	return runSteps(ctx, in, request)
}

func runSteps(ctx context.Context, in *invocation, request upgrade.Request) error {
	return runWith(ctx, in, request, upgrade.Service.Upgrade)
}

func runWith(ctx context.Context, in *invocation, request upgrade.Request, run func(upgrade.Service, context.Context, upgrade.Request) (upgrade.Outcome, error)) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	shown, checked := false, in.whileChecking()
	defer checked()
	request.Approve = func(plan upgrade.Plan) error {
		checked()
		shown = true
		in.show(output.PlanText(plan, in.flags.Bool("verbose")) + "\n")
		if err := in.out.failure(); err != nil {
			return err
		}
		if in.jsonOutput && !in.settings.yes && in.isInteractive() {
			_, _ = io.WriteString(in.streams.Err, in.redact(output.PlanText(plan, in.flags.Bool("verbose"))))
		}
		return in.confirm(ctx, output.Purpose(plan)+"?")
	}
	outcome, err := run(c.service, ctx, request)
	if outcome.Plan != nil && !shown {
		in.show(output.PlanText(*outcome.Plan, in.flags.Bool("verbose")))
	}
	return in.keep(outcome, err)
}

func (in *invocation) keep(outcome upgrade.Outcome, err error) error {
	in.plan, in.status = outcome.Plan, outcome.Status
	if err == nil && in.status != nil {
		in.show(output.ResultText(*in.status))
	}
	return err
}

func runPlan(ctx context.Context, in *invocation) error {
	c, request, err := in.openForPlan(ctx)
	if err != nil {
		return err
	}
	defer in.whileChecking()()
	in.plan, err = c.service.Plan(ctx, request)
	if in.plan == nil {
		return err
	}
	in.plan.SpecFiles = in.settings.specFiles
	if in.settings.format == "markdown" {
		in.show(report.PlanMarkdown(*in.plan))
	} else {
		in.show(output.PlanText(*in.plan, in.flags.Bool("verbose")))
	}
	if err != nil || in.settings.out == "" {
		return err
	}
	return in.savePlan(in.plan)
}

// openForPlan puts the --spec files in place of the stored spec. Without --to, their version is the target.
func (in *invocation) openForPlan(ctx context.Context) (*connection, upgrade.Request, error) {
	request := in.settings.request
	if in.settings.format == "html" {
		in.log.Warn("A plan has no HTML form, so it is shown as text. It has --format markdown.")
	}
	if len(in.settings.specFiles) == 0 {
		c, err := in.open(ctx)
		return c, request, err
	}
	manifests, skipped, err := readManifests(in.settings.specFiles, in.streams.In, in.settings.cluster)
	if err != nil {
		return nil, request, err
	}
	for _, warning := range skipped {
		in.log.Warn(warning)
	}
	c, err := in.open(ctx)
	if err == nil {
		err = c.preview(ctx, manifests)
	}
	if err == nil && request.Target == nil {
		request.Kind, request.Target = state.KindRoll, &model.Target{Version: c.service.Cluster.Version, HasPatch: true}
	}
	return c, request, err
}

func runStatus(ctx context.Context, in *invocation) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	if in.flags.Bool("watch") {
		in.status, err = c.service.Watch(ctx, in.follow)
	} else {
		in.status, err = c.service.Status(ctx)
	}
	if err == nil {
		in.show(output.StatusText(*in.status, in.nextCommand(*in.status)))
	}
	return err
}

func runPause(ctx context.Context, in *invocation) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	if in.status, err = c.service.Pause(ctx); err == nil {
		in.show(output.PauseText(*in.status))
	}
	return err
}

func runReport(ctx context.Context, in *invocation) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	if in.report, err = c.service.Report(ctx, strings.TrimSpace(in.flags.String("run"))); err != nil {
		return err
	}
	if in.settings.format != "html" {
		in.show(report.Markdown(*in.report))
		return nil
	}
	page, err := report.HTML(*in.report)
	in.show(page)
	return err
}

func runAbort(ctx context.Context, in *invocation) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	request := in.settings.request
	request.Approve = func(plan upgrade.Plan) error {
		return in.confirm(ctx, fmt.Sprintf("Abort the unfinished %s of %s, and undo what can be undone?", plan.Kind, plan.Cluster))
	}
	return in.keep(c.service.Abort(ctx, request))
}

func runUnlock(ctx context.Context, in *invocation) error {
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	in.status, err = c.service.Unlock(ctx, func(holder string) error {
		return in.confirm(ctx, fmt.Sprintf("Take the lock from %s? This stops that run if it is still alive.", holder))
	})
	if err == nil {
		in.show(in.settings.cluster + " is not locked.\n")
	}
	return err
}

func runCheckPlan(ctx context.Context, in *invocation) error {
	plan, err := readPlan(in.flags.Args().First(), in.streams.In)
	if err != nil {
		return err
	}
	c, err := in.open(ctx)
	if err != nil {
		return err
	}
	in.verdict, err = c.service.CheckPlan(ctx, plan, c.awsClients, in.settings.request)
	if in.verdict != nil {
		in.show(output.VerdictText(*in.verdict))
	}
	return err
}
