package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"k8s.io/client-go/transport"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/prometheus"
)

// prometheusTokenVariable has no flag, which would show in the list of processes.
const prometheusTokenVariable = "KOPS_SAFE_UPGRADE_PROMETHEUS_TOKEN"

type gateSettings struct {
	commands, queries []string
	prometheus        prometheus.Address
	token             string
}

func (r *reader) gates() (g gateSettings) {
	if !r.uses("gate") {
		return g
	}
	g = gateSettings{commands: r.gateValues("gate"), queries: r.gateValues("gate-query"), token: strings.TrimSpace(os.Getenv(prometheusTokenVariable))}
	address := r.text("prometheus")
	const fix = "Write it as --prometheus https://HOST, or as --prometheus monitoring/prometheus:9090 for a Service."
	if address == "" && len(g.queries) > 0 {
		r.fail("gate-query", fault.New(fault.Usage, "--gate-query has no --prometheus to ask").WithFix(fix))
	}
	if address == "" {
		return g
	}
	var err error
	if g.prometheus, err = prometheus.ParseAddress(address); err != nil {
		r.fail("prometheus", fault.New(fault.Usage, "--prometheus: %w", err).WithFix(fix))
	}
	return g
}

// gateValues leaves out an empty one, which only --drop-gates lets through.
func (r *reader) gateValues(name string) (values []string) {
	for _, value := range r.scripts(name) {
		value = strings.TrimSpace(value)
		if value != "" {
			values = append(values, value)
		}
	}
	return values
}

func (sh *shell) gates(api *kube.Client) (gates []model.Gate) {
	for i, command := range sh.settings.gates.commands {
		// The command itself is not shown, since it may hold a secret.
		name := fmt.Sprintf("--gate number %d", i+1)
		ask := func(ctx context.Context) (string, error) { return sh.askCommand(ctx, name, command) }
		gates = append(gates, model.Gate{Name: name, Ask: ask})
	}
	for _, query := range sh.settings.gates.queries {
		ask := func(ctx context.Context) (string, error) { return sh.askQuery(ctx, api, query) }
		gates = append(gates, model.Gate{Name: fmt.Sprintf("--gate-query %.80s", model.ShellQuote(query)), Query: query, Ask: ask})
	}
	return gates
}

// askCommand takes the last line that a failed command has printed as its reason.
func (sh *shell) askCommand(ctx context.Context, name, command string) (closed string, err error) {
	var lastLine string
	err = sh.run(ctx, command, []string{"UPGRADE_EVENT=gate"}, func(line string) {
		sh.log.Debug(name + ": " + line)
		lastLine = cmp.Or(strings.TrimSpace(line), lastLine)
	})
	exit, hasExited := errors.AsType[*exec.ExitError](err)
	if !hasExited || ctx.Err() != nil {
		return "", err
	}
	reason := cmp.Or(lastLine, exit.Error())
	// The shell's codes for a command that cannot be run, or is not found.
	if code := exit.ExitCode(); code == 126 || code == 127 {
		return "", errors.New(reason)
	}
	return reason, nil
}

func (sh *shell) askQuery(ctx context.Context, api *kube.Client, query string) (closed string, err error) {
	closed, err = sh.settings.gates.askPrometheus(ctx, api, query)
	if err != nil {
		return "", errors.New(sh.hideSecrets(err.Error()))
	}
	return sh.hideSecrets(closed), nil
}

func (g gateSettings) askPrometheus(ctx context.Context, api *kube.Client, query string) (closed string, err error) {
	if g.prometheus.URL != "" {
		client := http.DefaultTransport
		if g.token != "" {
			client = transport.NewBearerAuthRoundTripper(g.token, client)
		}
		return prometheus.Series(ctx, g.prometheus.URL, client, query)
	}
	err = api.Proxy(ctx, g.prometheus.ProxyPath, func(url string, client http.RoundTripper) (err error) {
		closed, err = prometheus.Series(ctx, url, client, query)
		return err
	})
	return closed, err
}
