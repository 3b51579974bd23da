package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const secret = "s3cr3t-0123456789"

func TestWhatACommandPrintsLosesItsSecrets(t *testing.T) {
	for printed, want := range map[string]string{
		"denied: token=" + secret:                        "denied: token=[hidden]",
		"Authorization: Bearer " + secret:                "Authorization: [hidden]",
		"no answer from https://" + secret + "@ci/state": "no answer from https://[hidden]@ci/state",
		"GET https://ci/state?k=" + secret + " failed":   "GET https://ci/state?[hidden] failed",
		"https://hooks.slack.com/services/T0/" + secret:  "https://hooks.slack.com/services/[hidden]",
		"$PAGER_API_KEY is refused in $PWD":              "[hidden] is refused in /",
	} {
		t.Run(want, func(t *testing.T) {
			if strings.Contains(printed, "$") {
				t.Setenv("PAGER_API_KEY", secret)
			}
			sh := newShell(t)
			var log strings.Builder
			sh.log = output.NewLog(output.LogOptions{Screen: io.Discard, File: &log, Redact: sh.redact})
			echo := `echo "` + printed + `"`
			sh.settings.gates.commands = []string{echo + "; exit 1", echo + "; exit 127"}

			answers := model.AskGates(t.Context(), sh.gates(nil))
			require.NoError(t, sh.runHook(t.Context(), echo, model.HookContext{}))

			require.Contains(t, answers.Closed[0], want)
			require.Contains(t, answers.Unreachable[0], want)
			require.Equal(t, 3, strings.Count(log.String(), want), log.String())
			require.NotContains(t, fmt.Sprint(answers)+log.String(), secret)
		})
	}
}

func TestASecretInThePrometheusAddressIsNeverRepeated(t *testing.T) {
	isolate(t)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		switch request.FormValue("query") {
		case "dropped":
			panic(http.ErrAbortHandler)
		case "refused":
			// The secret lies where a long reply could be cut.
			http.Error(reply, strings.Repeat(". ", 95)+secret, http.StatusForbidden)
		case "partial":
			_, _ = io.WriteString(reply, `{"status":"success","warnings":["`+secret+`"],"data":{"resultType":"vector","result":[]}}`)
		default:
			_, _ = io.WriteString(reply, `{"status":"success","data":{"resultType":"vector","result":[{"metric":{"a":"`+secret+`"},"value":[1,"0"]}]}}`)
		}
	}))
	defer server.Close()
	host := strings.TrimPrefix(server.URL, "http://")
	status := upgrade.Status{Cluster: "c.example.com", Mode: state.Direct, GateQueries: []string{"up"}}

	for _, address := range []string{secret + "@" + host, "me:" + secret + "@" + host, host + "?k=" + secret, host + "?" + secret, host + "/" + secret + "/prom"} {
		t.Run(strings.Replace(address, host, "host", 1), func(t *testing.T) {
			sh := newShell(t)
			_, sh.settings = optionsFrom(t, state.Options{}, "--prometheus=http://"+address,
				"--gate-query=dropped", "--gate-query=refused", "--gate-query=partial", "--gate-query=firing")

			answers := model.AskGates(t.Context(), sh.gates(nil))

			require.Len(t, answers.Closed, 1)
			require.Len(t, answers.Unreachable, 3)
			require.NotContains(t, fmt.Sprint(answers), secret[:6])
			require.Equal(t, " --gate-query up --prometheus ADDRESS", nextFor(t, status, "--prometheus=http://"+address))
		})
	}
	for _, address := range []string{"https://metrics.example/prom", "monitoring/prometheus:9090"} {
		require.Equal(t, " --gate-query up --prometheus "+address, nextFor(t, status, "--prometheus="+address))
	}
}
