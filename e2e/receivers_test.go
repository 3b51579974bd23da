//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const webhookPath = "/services/T0/B0/planted-webhook-secret"

// notice is the documented body, spelled out here so that a change to it breaks a test.
type notice struct {
	Text     string `json:"text"`
	Event    string `json:"event"`
	Cluster  string `json:"cluster"`
	Phase    string `json:"phase"`
	ExitCode *int   `json:"exitCode"`
	Next     string `json:"next"`
}

// receiver is a webhook.
type receiver struct {
	url     string
	mu      sync.Mutex
	notices []notice
}

func startReceiver(t *testing.T) *receiver {
	r := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var n notice
		if err := json.NewDecoder(request.Body).Decode(&n); err != nil || n.Text == "" || n.Cluster != lab.ClusterName {
			t.Errorf("the notice %+v: %v", n, err)
		}
		t.Log("notice: " + n.Text)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notices = append(r.notices, n)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL + webhookPath
	return r
}

// take sums up the notices since it was last called.
func (r *receiver) take() (events []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.notices {
		event := strings.TrimSpace(n.Event + " " + n.Phase)
		if n.ExitCode != nil {
			event += fmt.Sprint(" ", *n.ExitCode)
		}
		events = append(events, event)
	}
	r.notices = nil
	return events
}

// startHangingReceiver returns the URL of a webhook that never answers.
func startHangingReceiver(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		<-request.Context().Done()
	}))
	t.Cleanup(server.Close)
	return server.URL + webhookPath
}

// prometheus is the real program. It scrapes one gauge of the test's, and has an alert on that.
type prometheus struct {
	t            *testing.T
	dir, address string
	failing      atomic.Bool
	process      *exec.Cmd
}

func startPrometheus(t *testing.T) *prometheus {
	p := &prometheus{t: t, dir: t.TempDir()}
	shop := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(reply, "shop_errors", map[bool]int{true: 1}[p.failing.Load()])
	}))
	t.Cleanup(shop.Close)
	for name, text := range map[string]string{
		"rules.yml": "groups: [{name: shop, rules: [{alert: ShopErrors, expr: shop_errors > 0}]}]",
		"prometheus.yml": "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [rules.yml]\n" +
			fmt.Sprintf("scrape_configs: [{job_name: shop, static_configs: [{targets: [%q]}]}]", shop.Listener.Addr()),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600))
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p.address = free.Addr().String()
	require.NoError(t, free.Close())
	p.start()
	t.Cleanup(p.stop)
	return p
}

func (p *prometheus) start() {
	program, err := lab.Prometheus()
	require.NoError(p.t, err)
	p.process = exec.CommandContext(p.t.Context(), program, "--web.listen-address="+p.address)
	p.process.Dir = p.dir
	require.NoError(p.t, p.process.Start())
	awaitCondition(p.t, "Prometheus to answer", func() bool { return strings.Contains(p.query("up"), `"job":"shop"`) })
}

func (p *prometheus) stop() {
	_ = p.process.Process.Kill()
	_ = p.process.Wait()
}

func (p *prometheus) query(name string) string {
	reply, err := http.Get("http://" + p.address + "/api/v1/query?query=" + name)
	if err != nil {
		return ""
	}
	defer func() { _ = reply.Body.Close() }()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

// setAlert returns once Prometheus agrees.
func (p *prometheus) setAlert(firing bool) {
	p.failing.Store(firing)
	awaitCondition(p.t, "the alert to change", func() bool { return strings.Contains(p.query("ALERTS"), "firing") == firing })
}
