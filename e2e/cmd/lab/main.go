// Command lab leaves a lab cluster running until Ctrl-C, for trying things by hand.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func main() {
	options, envFile := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, options, envFile)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func parseFlags() (o lab.Options, envFile string) {
	flag.StringVar(&o.KopsVersion, "kops", "1.37.0", "kops `version`, as e2e/install-tools.sh has installed it")
	flag.StringVar(&o.KubernetesVersion, "kubernetes", "", "Kubernetes `version` to start at (default 1.32.8, or 1.33.4 on real nodes)")
	flag.BoolVar(&o.Terraform, "terraform", false, "create the cluster with terraform")
	flag.IntVar(&o.ControlPlaneNodes, "control-plane", 3, "number of control-plane nodes: 1 or 3")
	flag.Func("workers", "a worker group as `name=size[+warm][:arm64]`; repeatable (default nodes=2)", func(value string) error {
		group, err := parseWorkerGroup(value)
		o.Workers = append(o.Workers, group)
		return err
	})
	flag.IntVar(&o.APIServerNodes, "apiservers", 0, "size of an APIServer-role group")
	flag.BoolVar(&o.Bastion, "bastion", false, "add a bastion")
	flag.BoolVar(&o.ClusterAutoscaler, "autoscaler", false, "enable kops's cluster-autoscaler addon")
	flag.StringVar(&o.Networking, "networking", "cni", "kops's networking `mode`, such as calico or cilium")
	flag.Func("set", "a `field=value` for kops edit cluster --set; repeatable", func(value string) error {
		o.Set = append(o.Set, value)
		return nil
	})
	flag.DurationVar(&o.BootDelay, "boot-delay", 0, "time from an instance's launch to its boot (default 2s)")
	flag.DurationVar(&o.PodDelay, "pod-delay", 0, "time for which a new pod stays Pending")
	flag.DurationVar(&o.AddonDelay, "addon-delay", 0, "time before a changed addon is applied")
	flag.BoolVar(&o.Strict, "strict", false, "run real etcd members and API servers on each control-plane machine, with AWS's delays")
	flag.BoolVar(&o.Real, "real", false, "run a real kubelet on each machine; needs root, and e2e/install-tools.sh real")
	flag.BoolVar(&o.OutsideVPC, "outside-vpc", false, "refuse connections to the instances' own addresses")
	flag.StringVar(&o.Dir, "dir", "", "keep the lab's files in this new `directory` (default a temporary one)")
	flag.StringVar(&envFile, "env-file", "", "write the environment to this `file` (default env.sh in the lab's directory)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if len(o.Workers) == 0 {
		o.Workers = []lab.WorkerGroup{{Name: "nodes", Size: 2}}
	}
	o.Progress = os.Stderr
	return o, envFile
}

func parseWorkerGroup(value string) (group lab.WorkerGroup, err error) {
	value, group.ARM = strings.CutSuffix(value, ":arm64")
	name, sizes, _ := strings.Cut(value, "=")
	size, warm, hasPool := strings.Cut(sizes, "+")
	group.Name = name
	if group.Size, err = strconv.Atoi(size); err == nil && hasPool {
		group.WarmPool, err = strconv.Atoi(warm)
	}
	if err != nil || name == "" {
		return group, fmt.Errorf("want name=size or name=size+warm, with or without :arm64, such as nodes=2")
	}
	return group, nil
}

func run(ctx context.Context, options lab.Options, envFile string) (err error) {
	l, err := lab.Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := l.Close(); err == nil {
			err = closeErr
		}
	}()

	if envFile == "" {
		envFile = filepath.Join(l.Dir, "env.sh")
	}
	script := envScript(l)
	if err := os.WriteFile(envFile, []byte(script), 0o600); err != nil {
		return err
	}
	fmt.Print(script)
	fmt.Fprintf(os.Stderr, "\nThe lab is up until Ctrl-C. In a spare shell, whose HOME this changes:\n\n"+
		"    source %s\n    kops validate cluster\n    kubectl --kubeconfig \"$LAB_KUBECONFIG\" get nodes\n\n", envFile)

	select {
	case <-ctx.Done():
	case <-l.Done():
	}
	breaches := l.Breaches()
	fmt.Fprintf(os.Stderr, "\nBreaches: %d\n", len(breaches))
	for _, breach := range breaches {
		fmt.Fprintln(os.Stderr, " ", breach)
	}
	return nil
}

// envScript turns a shell that has the user's own settings into the lab's.
func envScript(l *lab.Lab) string {
	var script strings.Builder
	script.WriteString(`unset KUBECONFIG NO_PROXY no_proxy http_proxy https_proxy $(env | grep -Eo '^(AWS|KOPS|S3|TF)_[A-Za-z0-9_]*')` + "\n")
	for _, variable := range append(l.Env(), "LAB_DIR="+l.Dir, "LAB_KUBECONFIG="+l.Kubeconfig, "LAB_TERRAFORM_DIR="+l.TerraformDir) {
		name, value, _ := strings.Cut(variable, "=")
		value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		if name == "PATH" {
			value += `:"$PATH"`
		}
		fmt.Fprintf(&script, "export %s=%s\n", name, value)
	}
	return script.String()
}
