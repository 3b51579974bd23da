package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// A hook may run for six hours, so a certificate is handed out only while it has more than that left.
const hookCertificateLifetime, hookCertificateReuse = 7 * time.Hour, 50 * time.Minute

// shell runs the user's hooks and gates.
type shell struct {
	*connection
	kops    *kopsclient.Client
	options state.Options

	mu       sync.Mutex
	minted   []byte
	mintedAt time.Time

	setUpHiding sync.Once
	hide        func(string) string
}

// hideSecrets is the one way in for all that a hook, a gate or Prometheus says. From here it reaches the log, the
// journal, the report and the notices.
func (sh *shell) hideSecrets(text string) string {
	sh.setUpHiding.Do(func() {
		sh.hide = redact.Foreign(slices.Concat(
			sh.settings.secrets(), redact.SecretsOfURL(sh.settings.gates.prometheus.URL), redact.SecretsOfEnvironment(os.Environ()),
		)...)
	})
	// Much less than this is ever shown, and a server may send megabytes.
	return sh.hide(fmt.Sprintf("%.16384s", text))
}

// run gives each command a kubeconfig of its own, which it may change, and which is gone when it ends.
func (sh *shell) run(ctx context.Context, command string, variables []string, onLine func(string)) error {
	dir, err := os.MkdirTemp(sh.scratch, "command-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := filepath.Join(dir, "kubeconfig")
	kubeconfig, err := sh.kubeconfig(ctx)
	if err == nil {
		err = kubeconfig.Save(file, sh.service.Cluster.Name)
	}
	if err != nil {
		return fmt.Errorf("making its kubeconfig: %w", err)
	}
	_, err = child.Run(ctx, child.Command{
		// Standard output is kept for our own result.
		Path: "/bin/sh", Args: []string{"-c", "exec >&2\n" + command}, OnStderr: func(line string) { onLine(sh.hideSecrets(line)) },
		Env: slices.Concat(os.Environ(), variables, []string{
			"KOPS_CLUSTER_NAME=" + sh.settings.cluster, "KOPS_STATE_STORE=" + sh.settings.stateStore.String(), "KUBECONFIG=" + file,
		}),
	})
	// It succeeded, and left something in the background that has now been killed.
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

// kubeconfig reaches the cluster in the way that we do.
func (sh *shell) kubeconfig(ctx context.Context) (kube.Kubeconfig, error) {
	if name := sh.contextOf(sh.options); name != "" {
		return kube.UserKubeconfig(name, sh.options.APIServer)
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if time.Since(sh.mintedAt) > hookCertificateReuse {
		minted, err := sh.kops.AdminKubeconfig(ctx, hookCertificateLifetime)
		if err != nil {
			return kube.Kubeconfig{}, err
		}
		sh.minted, sh.mintedAt = minted, time.Now()
	}
	return kube.WithUserContexts(sh.minted)
}
