//go:build e2e

package tfrunner

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// The real terraform meets a stand-in for HCP Terraform, on loopback, which has one empty workspace.
func TestOnlyAWorkspaceWithRemoteExecutionIsRefused(t *testing.T) {
	cache := cmp.Or(os.Getenv("LAB_CACHE"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache")), "kops-safe-upgrade"))
	binary := filepath.Join(cache, "terraform-1.15.5", "bin", "terraform")
	for _, mode := range []string{"remote", "local"} {
		var writes atomic.Int32
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("TFP-API-Version", "2.6")
			w.Header().Set("Content-Type", "application/json")
			switch {
			case r.Method != http.MethodGet:
				writes.Add(1)
			case r.URL.Path == "/.well-known/terraform.json":
				_, _ = io.WriteString(w, `{"tfe.v2":"/api/v2/"}`)
			case strings.HasSuffix(r.URL.Path, "/ping"):
			case strings.HasSuffix(r.URL.Path, "/entitlement-set"):
				_, _ = io.WriteString(w, `{"data":{"id":"org-1","type":"entitlement-sets","attributes":{"operations":true}}}`)
			case strings.HasSuffix(r.URL.Path, "/workspaces/prod"), strings.HasSuffix(r.URL.Path, "/workspaces/ws-1"):
				_, _ = fmt.Fprintf(w, `{"data":{"id":"ws-1","type":"workspaces","attributes":{"name":"prod","execution-mode":%q,"terraform-version":"1.15.5",`+
					`"permissions":{"can-queue-run":true}}}}`, mode)
			case strings.HasSuffix(r.URL.Path, "/all-vars"), strings.HasSuffix(r.URL.Path, "/vars"):
				_, _ = io.WriteString(w, `{"data":[]}`)
			default:
				http.NotFound(w, r)
			}
		}))
		t.Cleanup(server.Close)
		dir, home, host := t.TempDir(), t.TempDir(), server.Listener.Addr().String()
		write(t, filepath.Join(home, "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		write(t, filepath.Join(home, "rc"), fmt.Sprintf("credentials %q {\n  token = \"lab\"\n}\n", host))
		write(t, filepath.Join(dir, "main.tf"), fmt.Sprintf("terraform {\n  cloud {\n    hostname = %q\n    organization = \"lab\"\n    workspaces {\n      name = \"prod\"\n    }\n  }\n}\n", host))
		t.Setenv("SSL_CERT_FILE", filepath.Join(home, "ca.pem"))
		t.Setenv("TF_CLI_CONFIG_FILE", filepath.Join(home, "rc"))
		t.Setenv("CHECKPOINT_DISABLE", "1")
		runner, err := New(Config{Layout: Layout{Dir: dir, Out: dir}, Binary: binary, Scratch: t.TempDir(), Log: zap.NewNop()})
		require.NoError(t, err)

		_, err = runner.Preview(t.Context(), func(Layout) error { return nil })

		require.Zero(t, writes.Load(), "nothing is uploaded or queued")
		if mode == "local" {
			require.NoError(t, err)
			continue
		}
		require.Equal(t, fault.Blocked, fault.KindOf(err), "%v", err)
		require.Contains(t, fault.FixOf(err), "--terraform-apply external")
	}
}
