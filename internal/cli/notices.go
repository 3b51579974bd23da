package cli

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
)

func (r *reader) notifyURL() string {
	given := r.text("notify")
	if parsed, err := url.Parse(given); given != "" && (err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Host == "") {
		r.fail("notify", fault.New(fault.Usage, "--notify is not an http or https URL").WithFix("Give the whole URL of the webhook, best in KOPS_SAFE_UPGRADE_NOTIFY."))
		return ""
	}
	return given
}

// secrets are those that only the settings know of. A hook may print them.
func (s settings) secrets() []string {
	secrets := []string{s.notify, s.gates.token}
	// It is the path that makes a webhook's URL secret. A short one is an ordinary word.
	const shortestPath = 16
	if parsed, err := url.Parse(s.notify); err == nil && len(parsed.RequestURI()) >= shortestPath {
		secrets = append(secrets, parsed.RequestURI())
	}
	return secrets
}

// startNotices returns nil if there is nobody to tell.
func (in *invocation) startNotices() func(notify.Notice) {
	if in.settings.notify == "" {
		return nil
	}
	clean := func(text string) string { return output.Plain(in.redact(text)) }
	in.notices = notify.Start(in.settings.notify, http.DefaultTransport, clean, func(warning string) { cmp.Or(in.log, in.screenLog()).Warn(warning) })
	return func(notice notify.Notice) {
		in.hasRun.Store(true)
		in.notices.Send(notice)
	}
}

// endNotices tells how the command has ended. It is silent if there was nothing to do, or if someone at a terminal
// has been stopped before the run began.
func (in *invocation) endNotices(failure *output.Failure) {
	if in.notices == nil {
		return
	}
	defer in.notices.Close()
	notice := notify.Notice{Event: notify.Done, Cluster: in.settings.cluster, ExitCode: new(0)}
	hasRun := in.status != nil && in.hasRun.Load()
	if hasRun {
		notice.Run, notice.Kind, notice.From, notice.To = in.status.ID, in.status.Kind, in.status.From, in.status.To
		notice.Message, notice.State = in.status.Wording().Title+" is done", strings.Join(in.status.Notices, " ")
	}
	if failure != nil {
		notice.Event, notice.ExitCode = notify.Failed, &failure.ExitCode
		notice.Message, notice.State, notice.Fix, notice.Next = failure.Message, failure.Cluster, failure.Fix, failure.Next
		if kind := fault.Kind(failure.ExitCode); kind == fault.Waiting || kind == fault.Interrupted {
			notice.Event = notify.Waiting
		}
	}
	if hasRun || failure != nil && in.settings.yes {
		in.notices.Send(notice)
	}
}
