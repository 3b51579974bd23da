package cli

import (
	"cmp"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/cloud"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// settings are the flags and variables, checked.
type settings struct {
	cluster    string
	stateStore cloud.Location
	kops       string
	yes        bool
	format     string
	// specFiles and out are for plan.
	specFiles []string
	out       string
	terraform terraformSettings
	hooks     map[model.HookEvent][]string
	gates     gateSettings
	// notify is a secret.
	notify  string
	request upgrade.Request
	// kubeconfig and bundle are for diagnose. With a kubeconfig, cluster and stateStore may be empty.
	kubeconfig, bundle string
}

func (r *reader) settings() settings {
	flags := r.flags
	// For apply, the file is the approval.
	s := settings{kops: cmp.Or(r.text("kops"), "kops"), yes: flags.Bool("yes") || flags.Command.Name == cmdApply}
	s.request = upgrade.Request{
		Target: r.target(), Via: r.via(), StopAfter: r.text("stop-after"), AcceptChanges: flags.Bool("accept-changes"),
		RollEveryMinor: r.choice("roll-workers") == "every-minor",
		Override: func(options *state.Options) {
			for _, apply := range r.overrides {
				apply(options)
			}
		},
	}
	// Without --yes, the plan says so, and the user is asked.
	s.request.Retry = flags.Bool("retry") || !s.yes
	s.request.ExternalWait, _ = r.duration("wait", 0)
	r.runOptions()
	s.terraform, s.hooks, s.gates, s.notify = r.terraform(), r.hooks(), r.gates(), r.notifyURL()
	s.request.Until, s.request.DropGates = r.until(), flags.Bool("drop-gates")
	if flags.Command.Name == cmdDiagnose {
		s.kubeconfig, s.bundle = r.diagnosisFiles()
	} else if r.text("kubeconfig") != "" && os.Getenv(flagSpec{name: "kubeconfig"}.variable()) == "" {
		// Ignoring it could mislead the user about which cluster is meant.
		r.fail("kubeconfig", fault.New(fault.Usage, "only diagnose takes --kubeconfig").WithFix("Set KUBECONFIG and pass --context NAME."))
	}
	// kops's own variables may be left over from another cluster than the kubeconfig's.
	if flags.Command.Name == cmdList {
		s.stateStore = r.stateStore()
	} else if s.kubeconfig == "" || r.text("name") != "" {
		s.cluster, s.stateStore = r.clusterName(), r.stateStore()
	}
	s.format = r.choice("format")
	if flags.Command.Name == cmdPlan {
		s.specFiles = r.list("spec", "")
		s.out = r.outputFile("out", s.specFiles...)
	} else if len(r.list("spec", "")) > 0 && os.Getenv(flagSpec{name: "spec"}.variable()) == "" && r.config.places["spec"] == "" {
		// Ignoring it would upgrade with another spec than the one that was approved.
		r.fail("spec", fault.New(fault.Usage, "only plan takes --spec").WithFix("Put the manifests into the state store first, with `kops replace -f`."))
	}
	r.refuseEmpty()
	return s
}

func (r *reader) target() *model.Target {
	if r.text("to") == "" {
		return nil
	}
	target, err := model.ParseTarget(r.text("to"))
	if err != nil {
		r.fail("to", fault.New(fault.Usage, "--to: %w", err).WithFix("Write it as 1.31.9, or as 1.31."))
	}
	return &target
}

func (r *reader) via() []model.Version {
	var versions []model.Version
	for _, item := range r.list("via", ", ") {
		target, err := model.ParseTarget(item)
		if err != nil || !target.HasPatch {
			r.fail("via", fault.New(fault.Usage, "--via: %.40q is not an exact Kubernetes version", item).WithFix("Write it as --via 1.29.15,1.30.13."))
		}
		versions = append(versions, target.Version)
	}
	return versions
}

func (r *reader) runOptions() {
	// This comes first, since it sets intervals that the user may then override.
	r.parallel()
	for _, flag := range []struct {
		name  string
		least time.Duration
		field func(*state.Options) *state.Duration
	}{
		// To kops, a timeout of zero means "for ever".
		{"validation-timeout", time.Second, func(o *state.Options) *state.Duration { return &o.ValidationTimeout }},
		{"drain-timeout", time.Second, func(o *state.Options) *state.Duration { return &o.DrainTimeout }},
		{"control-plane-interval", 0, func(o *state.Options) *state.Duration { return &o.ControlPlaneInterval }},
		{"job-timeout", 0, func(o *state.Options) *state.Duration { return &o.JobTimeout }},
		{"soak", 0, func(o *state.Options) *state.Duration { return &o.Soak }},
		{"bake", 0, func(o *state.Options) *state.Duration { return &o.Bake }},
		{"gate-timeout", time.Second, func(o *state.Options) *state.Duration { return &o.GateTimeout }},
		{"node-interval", 0, func(o *state.Options) *state.Duration { return &o.NodeInterval }},
	} {
		duration, given := r.duration(flag.name, flag.least)
		r.override(given, func(o *state.Options) { flag.field(o).Duration = duration })
	}

	r.override(r.text("job-timeout") != "", func(o *state.Options) { o.JobTimeoutIsGiven = true })

	maxAge, hasMaxAge := r.durationUpTo("max-age", time.Second, 10*365*24*time.Hour)
	r.override(hasMaxAge, func(o *state.Options) { o.MaxAge.Duration = maxAge })
	// Either flag makes a new choice, in place of the recorded one.
	groups, skippedGroups := r.list("group", ", "), r.list("skip-group", ", ")
	r.override(len(groups)+len(skippedGroups) > 0, func(o *state.Options) { o.Groups, o.SkipGroups = groups, skippedGroups })
	// An empty variable in a pipeline must not turn one group into all of them.
	if r.uses("group") && r.flags.IsSet("group") && len(groups) == 0 {
		r.fail("group", fault.New(fault.Usage, "--group names no group").WithFix("Name one, or leave the flag out to replace all workers."))
	}

	pause := r.choice("pause-autoscalers")
	r.override(pause != "", func(o *state.Options) { o.PauseAutoscalers = state.PausePolicy(pause) })
	r.override(r.flags.IsSet("heal"), func(o *state.Options) { o.NoHeal = !r.flags.Bool("heal") })
	r.override(r.flags.IsSet("prune") && r.uses("prune"), func(o *state.Options) { o.Prune = r.flags.Bool("prune") })
	r.override(r.flags.IsSet("use-kubeconfig"), func(o *state.Options) { o.UseKubeconfig = r.flags.Bool("use-kubeconfig") })
	r.override(true, func(o *state.Options) { o.KopsIsNamed = r.text("kops") != "" })
	r.override(r.flags.IsSet("context"), func(o *state.Options) { o.Context = r.text("context") })

	// An empty value drops a recorded address, which may have been a tunnel on another machine.
	server := r.text("api-server")
	if parsed, err := url.Parse(server); server != "" && (err != nil || parsed.Scheme != "https" || parsed.Host == "" || parsed.User != nil) {
		r.fail("api-server", fault.New(fault.Usage, "--api-server is not an https URL without credentials").WithFix("Write it as https://HOST or https://HOST:PORT."))
	}
	r.override(r.flags.IsSet("api-server"), func(o *state.Options) { o.APIServer = server })

	r.lifecycleOverrides()

	skipped, allowed := r.list("skip-check", ", "), r.list("allow-change", "")
	if err := checks.ValidateWaivers(skipped); err != nil {
		r.fail("skip-check", err)
	}
	r.override(true, func(o *state.Options) {
		o.SkipChecks, o.AllowChanges = union(o.SkipChecks, skipped), union(o.AllowChanges, allowed)
	})
}

var lifecycleOverride = regexp.MustCompile(`^[A-Za-z0-9]+=(Sync|Ignore|WarnIfInsufficientAccess|ExistsAndValidates|ExistsAndWarnIfChanges)$`)

// lifecycleOverrides also takes kops's own variable, which kops drops as soon as it is given the flag, as it is in a preview.
func (r *reader) lifecycleOverrides() {
	overrides := r.list("lifecycle-overrides", ", ")
	if len(overrides) == 0 {
		overrides = strings.Fields(strings.ReplaceAll(os.Getenv("KOPS_LIFECYCLE_OVERRIDES"), ",", " "))
	}
	for _, override := range overrides {
		if !lifecycleOverride.MatchString(override) && r.uses("lifecycle-overrides") {
			r.fail("lifecycle-overrides", fault.New(fault.Usage, "--lifecycle-overrides: kops would not take %.80q", override).
				WithFix("Write it as SecurityGroup=ExistsAndWarnIfChanges. The other lifecycles are ExistsAndValidates, WarnIfInsufficientAccess, Ignore and Sync."))
		}
	}
	r.override(len(overrides) > 0, func(o *state.Options) { o.LifecycleOverrides = overrides })
}

func (r *reader) parallel() {
	switch given := r.text("parallel"); given {
	case "":
	case "0":
		r.override(true, upgrade.LeaveRollsToKops)
	default:
		parallel, err := model.ParseParallel(given)
		if err != nil {
			r.fail("parallel", fault.New(fault.Usage, "--parallel: %w", err).WithFix("Write it as --parallel auto, --parallel 5 or --parallel 25%%."))
		}
		r.override(true, func(o *state.Options) { o.Parallel = parallel.String() })
	}
}

func union(a, b []string) []string {
	both := slices.Concat(a, b)
	slices.Sort(both)
	return slices.Compact(both)
}

var clusterNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// clusterName never falls back to the current kubeconfig context, as kops does: that is how the wrong cluster gets upgraded.
func (r *reader) clusterName() string {
	name := cmp.Or(r.text("name"), strings.TrimSpace(os.Getenv("KOPS_CLUSTER_NAME")))
	if name == "" {
		r.fail("name", fault.New(fault.Usage, "no cluster is named").WithFix("Pass --name, or set KOPS_CLUSTER_NAME."))
	} else if !clusterNamePattern.MatchString(name) {
		r.fail("name", fault.New(fault.Usage, "%.80q is not a cluster's name", name).WithFix("`kops get clusters` lists the clusters."))
	}
	return name
}

func (r *reader) stateStore() cloud.Location {
	store := cmp.Or(r.text("state"), strings.TrimSpace(os.Getenv("KOPS_STATE_STORE")))
	var err error
	if store == "" {
		store, err = kopsclient.ConfiguredStateStore()
	}
	if err == nil && store == "" {
		err = fault.New(fault.Usage, "no state store is named").WithFix("Pass --state s3://BUCKET, or set KOPS_STATE_STORE.")
	}
	var location cloud.Location
	if err == nil {
		location, err = cloud.ParseLocation(store)
	}
	if err != nil {
		r.fail("state", err)
	}
	return location
}
