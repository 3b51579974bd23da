package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

// A tool is a prefix that install-tools.sh makes in the cache.
type tool string

const (
	motoTool       tool = "moto-5.1.22"
	etcdTool       tool = "etcd-3.4.16"
	kubectlTool    tool = "kubectl-1.32.3"
	terraformTool  tool = "terraform-1.15.5"
	tofuTool       tool = "opentofu-1.11.5"
	awsTool        tool = "awscli-2.36.47"
	prometheusTool tool = "prometheus-2.34.0"
	providerTool   tool = "terraform-provider-aws-5.100.0"
	provider6Tool  tool = "terraform-provider-aws-6.46.0"
	jqTool         tool = "jq-1.8.1"
	nodeTool       tool = "node-1"
	karpenterTool  tool = "karpenter-1.15.1"
)

// etcdTools are those that real nodes run.
var etcdTools = []tool{"etcd-3.5.35", "etcd-3.6.16"}

// One build of each minor stands in for all of its patches.
var kubernetesTools = map[uint]tool{
	29: "kubernetes-1.29.4",
	30: "kubernetes-1.30.3",
	31: "kubernetes-1.31.4",
	32: "kubernetes-1.32.3",
	33: "kubernetes-1.33.4",
	34: "kubernetes-1.34.3",
}

// Prometheus returns the path of the program.
func Prometheus() (string, error) {
	return prometheusTool.program("prometheus"), prometheusTool.check()
}

func (o Options) provider() tool {
	if o.Provider6 {
		return provider6Tool
	}
	return providerTool
}

func kopsTool(kopsVersion string) tool { return tool("kops-" + kopsVersion) }

// HasKops reports whether a release of kops is installed.
func HasKops(kopsVersion string) bool { return kopsTool(kopsVersion).check() == nil }

func kubernetesTool(v *version.Version) (tool, error) {
	t, ok := kubernetesTools[v.Minor()]
	if !ok {
		return "", fmt.Errorf("the lab has no control plane for Kubernetes %s", v)
	}
	return t, t.check()
}

func (t tool) path(elements ...string) string {
	cache := os.Getenv("LAB_CACHE")
	if cache == "" {
		// Not os.UserCacheDir: on macOS it differs from the script's choice.
		base := os.Getenv("XDG_CACHE_HOME")
		if base == "" {
			base = filepath.Join(os.Getenv("HOME"), ".cache")
		}
		cache = filepath.Join(base, "kops-safe-upgrade")
	}
	if absolute, err := filepath.Abs(cache); err == nil {
		cache = absolute
	}
	return filepath.Join(cache, string(t), filepath.Join(elements...))
}

func (t tool) program(name string) string { return t.path("bin", name) }

func (t tool) check() error {
	if _, err := os.Stat(t.path(".installed")); err != nil {
		return fmt.Errorf("%s is not installed in %s: run e2e/install-tools.sh %[1]s", t, filepath.Dir(t.path()))
	}
	return nil
}

// checkTools fails early, where a missing program would fail after a minute.
func checkTools(o Options) error {
	v, err := version.ParseSemantic(o.KubernetesVersion)
	if err != nil {
		return fmt.Errorf("reading the Kubernetes version: %w", err)
	}
	if _, err := kubernetesTool(v); err != nil {
		return err
	}
	needed := []tool{motoTool, etcdTool, kubectlTool, kopsTool(o.KopsVersion)}
	if o.Terraform {
		needed = append(needed, terraformTool, o.provider())
	}
	if o.Real {
		if err := host.Check(); err != nil {
			return err
		}
		needed = append(append(needed, nodeTool, karpenterTool), etcdTools...)
	}
	for _, t := range needed {
		if err := t.check(); err != nil {
			return err
		}
	}
	return nil
}
