package cli

import (
	"context"
	"os"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/diagnose"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// doctor examines the connection's cluster through api and AWS.
func (c *connection) doctor(objects diagnose.Objects, api *kube.Client) *diagnose.Doctor {
	return diagnose.New(objects, api, &diagnose.Kops{Cluster: c.service.Cluster, Fleet: c.account.Fleet(c.service.Cluster), Store: c.store})
}

// runDiagnose succeeds if it could look, whatever it found.
func runDiagnose(ctx context.Context, in *invocation) error {
	doctor, err := in.findDoctor(ctx)
	if err != nil {
		return err
	}
	bundle, err := doctor.Survey(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	in.diagnosis = &bundle.Diagnosis
	in.show(output.DiagnosisText(bundle.Diagnosis))
	if in.settings.bundle != "" {
		if err := replaceFile(in.settings.bundle, in.redact(indentedJSON(bundle))); err != nil {
			return fault.New(fault.Usage, "the bundle cannot be saved: %w", err).WithFix("Give --bundle a file that you can write.")
		}
		in.log.Info("The evidence is in " + in.settings.bundle + ". Known forms of secret are hidden; read it before you share it.")
	}
	if err != nil {
		return fault.New(fault.Failed, "nothing could be examined, since the Kubernetes API cannot be read").
			WithFix("For a kops cluster, --name and --state with AWS credentials show what AWS can tell.")
	}
	return nil
}

func (in *invocation) findDoctor(ctx context.Context) (*diagnose.Doctor, error) {
	var credentials kube.Credentials
	if in.settings.kubeconfig != "" {
		credentials = kube.FromKubeconfigFile(in.settings.kubeconfig)
		if _, err := credentials(ctx); err != nil {
			return nil, err
		}
		if in.settings.cluster == "" {
			api := kube.New("", credentials)
			return diagnose.New(api, api, nil), nil
		}
	}
	c, err := in.open(ctx)
	if err != nil {
		return nil, err
	}
	if credentials != nil {
		api := kube.NewVerified(c.service.Cluster.Name, credentials, c.account.Fleet(c.service.Cluster).VerifyNodes)
		return c.doctor(api, api), nil
	}
	api, err := c.diagnosisClient(ctx)
	if err != nil {
		return nil, err
	}
	return c.doctor(api, api), nil
}

// diagnosisClient reaches the API as the last run did, unless the flags say otherwise.
func (c *connection) diagnosisClient(ctx context.Context) (*kube.Client, error) {
	var options state.Options
	if reading, err := c.service.Journal.Read(ctx); err == nil && reading.Run != nil {
		options = reading.Run.Options
	}
	c.settings.request.Override(&options)
	if name := c.contextOf(options); name != "" {
		// Without this, a context that only the run's machine has would look like an API that is down.
		_, err := kube.FromUserKubeconfig(name, options.APIServer)(ctx)
		return c.kubeClient(nil, options), err
	}
	kops, err := c.kops(ctx, options)
	if err != nil {
		return nil, fault.New(fault.KindOf(err), "%w", err).WithFix("%s With --kubeconfig FILE, no kops is needed.", fault.FixOf(err))
	}
	return c.kubeClient(kops, options), nil
}

// diagnosisFiles checks --kubeconfig and --bundle before any time is spent.
func (r *reader) diagnosisFiles() (kubeconfig, bundle string) {
	kubeconfig = r.text("kubeconfig")
	if kubeconfig != "" {
		kubeconfig = r.existing("kubeconfig", kubeconfig, false)
		const maxKubeconfigBytes = 16 << 20
		if info, err := os.Stat(kubeconfig); err == nil && (!info.Mode().IsRegular() || info.Size() > maxKubeconfigBytes) {
			r.fail("kubeconfig", fault.New(fault.Usage, "--kubeconfig is not a regular file of at most 16 MiB").WithFix("Name one kubeconfig file."))
		}
	}
	return kubeconfig, r.outputFile("bundle", kubeconfig)
}
