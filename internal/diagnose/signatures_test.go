package diagnose

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// A sample is a text that a signature must recognise, and for a pod the state in which it is written.
type sample struct {
	id     model.FindingID
	source source
	text   string
	pod    model.Pod
	fatal  bool
}

const stuckLog = `Failed to verify datastore error=Get "https://100.64.0.1:443/apis/crd.projectcalico.org/v1/clusterinformations/default": context deadline exceeded`

var samples = []sample{
	{id: "worker-too-new", text: "Error: services have not yet been read at least once, cannot construct envvars", pod: model.Pod{Failing: waiting("CreateContainerConfigError", "")}},
	{id: "service-range-moved", text: "x509: certificate is valid for 100.64.0.1, 127.0.0.1, not 172.21.0.1", pod: model.Pod{Failing: crashing(1)}, fatal: true},
	{id: "controller-stuck", text: stuckLog, pod: model.Pod{Failing: running}},
	{id: "setting-rejected", text: `E run.go:72] "command failed" err="enable-admission-plugins plugin \"PersistentVolumeLabel\" is unknown"`, pod: model.Pod{Failing: crashing(1)}, fatal: true},
	{id: "setting-rejected", text: "unrecognized feature gate: CSIMigrationAWS", pod: model.Pod{Failing: crashing(1)}, fatal: true},
	{id: "image-cannot-run", text: "exec /usr/bin/agent: exec format error", pod: model.Pod{Failing: crashing(1)}, fatal: true},
	{id: "image-cannot-run", pod: model.Pod{Failing: crashing(127)}, fatal: true},
	{id: "image-missing", text: `Failed to pull image "example.test/addon:v2": no match for platform in manifest: not found`, pod: model.Pod{Failing: waiting("ImagePullBackOff", "")}, fatal: true},
	{id: "image-pull-failed", text: `Failed to pull image "example.test/addon:v2": 429 Too Many Requests`, pod: model.Pod{Failing: waiting("ErrImagePull", "")}},
	{id: "etcd-down", text: "dial tcp 127.0.0.1:4001: connect: connection refused", pod: model.Pod{Static: true, Workload: "kube-apiserver", Failing: crashing(1)}},
	{id: "etcd-down", text: "unknown etcd version v3.5.1", pod: model.Pod{Static: true, Workload: "etcd-manager-main", Failing: crashing(1)}},
	{id: "kops-controller-down", text: "unable to start server", pod: model.Pod{Workload: "kops-controller", Failing: crashing(1)}},

	{id: "boot-download-failed", source: inConsole, text: "== All downloads failed; sleeping before retrying =="},

	{id: "no-capacity", source: inLaunch, text: "We currently do not have sufficient m5.large capacity in the Availability Zone you requested (us-east-1a)."},
	{id: "no-capacity", source: inLaunch, text: "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity due to your request configuration."},
	{id: "quota-reached", source: inLaunch, text: "You have requested more vCPU capacity than your current vCPU limit of 32 allows"},
	{id: "subnet-full", source: inLaunch, text: "There are not enough free addresses in subnet 'subnet-1' to satisfy the requested number of instances."},
	{id: "machine-image-unusable", source: inLaunch, text: "The image id '[ami-1]' does not exist. Launching EC2 instance failed.", fatal: true},
	{id: "launch-failed", source: inLaunch, text: "Client.InternalError: Client error on launch"},

	{id: "api-credentials", source: inAPIError, text: "listing nodes: Unauthorized"},
	{id: "api-address", source: inAPIError, text: "dial tcp: lookup api.example.test: no such host"},
	{id: "api-unreachable", source: inAPIError, text: "connect: connection refused"},
}

// showing is a cluster in which a sample has been seen for some time.
func showing(s sample, age time.Duration) *world {
	w := newWorld()
	switch s.source {
	case inPod:
		if pod := w.fail(s.pod, age, s.text); !pod.Failing.Crashed && !pod.Failing.Running {
			w.warnings[pod.Name] = s.text
		}
	case inConsole:
		w.launch("i-new", "nodes", age, w.configs["nodes"].Hash())
		w.consoles["i-new"] = "booting\n" + s.text + "\n"
	case inLaunch:
		group := w.scaling["nodes"]
		group.Desired++
		w.scaling["nodes"], w.attempts = group, []model.LaunchAttempt{{At: ago(age), Failed: true, Message: s.text}, {At: ago(time.Hour)}}
	case inAPIError:
		w.apiErr = errors.New(s.text)
	}
	return w
}

func TestEverySignatureHasASample(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	require.NoError(t, err)
	var messages []string
	for _, s := range samples {
		t.Run(string(s.id), func(t *testing.T) {
			w := showing(s, 5*time.Minute)
			finding := w.only(t, s.id)
			require.Equal(t, s.fatal, finding.Fatal)
			require.Contains(t, strings.Join(finding.Evidence, "\n"), s.text)

			pod := w.pods[len(w.pods)-1]
			m, _ := matchSignature(s.source, []string{pod.Trouble(), s.text}, pod)
			messages = append(messages, m.message)
			if m.threshold > 0 {
				require.Empty(t, showing(s, m.threshold-5*time.Second).findings(t), "too soon")
			}
		})
	}
	for _, s := range signatures {
		require.True(t, slices.Contains(messages, s.message), "no sample for %q", s.message)
		require.True(t, strings.Contains(string(page), "`"+string(s.id)+"`"), "%s is not in the troubleshooting page", s.id)
	}
}

func TestSecretsAreHidden(t *testing.T) {
	const body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
	for text, secret := range map[string]string{
		"password=hunter2 user=ann":                                            "hunter2",
		`{"client_secret":"two words","level":"error"}`:                        "words",
		`msg="{\"apiKey\":\"abc123\"}"`:                                        "abc123",
		"export S3_SECRET_ACCESS_KEY=shortone":                                 "shortone",
		"DB_PASS: opensesame":                                                  "opensesame",
		"running with --token s3cr3t --v=2":                                    "s3cr3t",
		"Authorization: Basic dXNlcjpwYXNz":                                    "dXNl",
		"sent Bearer abcdefgh12345":                                            "abcdefgh",
		"postgres://app:p/w@db:5432/app":                                       "p/w",
		"GET /f?X-Amz-Signature=0badc0de&x=1":                                  "0badc0de",
		"using eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhYmMifQ.c2ln for the API":       "eyJzdWIi",
		"id AKIAIOSFODNN7EXAMPLE, wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY":    "EXAMPLE",
		"joining with abcdef.0123456789abcdef":                                 "0123456789",
		"-----BEGIN RSA PRIVATE KEY-----\nshort\n" + body:                      "short",
		body + "\nc2hvcnQgdGFpbCBvZg==\n-----END RSA PRIVATE KEY-----":         "c2hvcnQg",
		strings.Repeat("x ", 148) + "token=abcdef" + strings.Repeat(" y", 400): "ab",
	} {
		require.NotContains(t, strings.Join(cleanLines(text), "\n"), secret)
	}
	for _, text := range []string{
		stuckLog, "stat /var/lib/calico/nodename: no such file or directory",
		"example.test/addon@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
		"Unable to create token for CNI kubeconfig error=Post",
	} {
		require.Equal(t, text, clean(text))
	}
}
