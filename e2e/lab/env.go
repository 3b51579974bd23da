package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const (
	// ClusterName is the name of every lab's cluster.
	ClusterName = "lab.k8s.local"
	// Region is the AWS region of the cluster and its state store.
	Region = "us-east-1"
	// Bucket is the S3 bucket of the state store.
	Bucket = "lab-state"
	// DiscoveryBucket is the OIDC discovery store of a strict lab.
	DiscoveryBucket = "lab-discovery"
	// StateStore is the value of KOPS_STATE_STORE.
	StateStore = "s3://" + Bucket

	// moto accepts any credentials, and AWS would accept none of these.
	accessKey, secretKey = "lab", "lab"
)

// Env is the whole environment for a child. Nothing of ours is inherited, so a
// developer's credentials cannot leak in. Its HOME starts empty, so there is no
// kubeconfig: append "KUBECONFIG="+l.Kubeconfig for one. Later entries win.
func (l *Lab) Env() []string {
	return l.env(l.options.KopsVersion)
}

// EnvWithKops is Env with another version of kops on the PATH.
func (l *Lab) EnvWithKops(kopsVersion string) ([]string, error) {
	if err := l.linkPrograms(kopsVersion); err != nil {
		return nil, err
	}
	return l.env(kopsVersion), nil
}

func (l *Lab) env(kopsVersion string) []string {
	features := "-ImageDigest"
	if l.options.APIServerNodes > 0 {
		features += ",+APIServerNodes"
	}
	access := []string{"AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey}
	if l.options.Strict {
		access = append(access, "AWS_CA_BUNDLE="+l.path("aws-ca.crt"))
	} else {
		// kops's state store does not follow AWS_ENDPOINT_URL.
		access = append(access, "AWS_ENDPOINT_URL="+l.awsURL, "S3_ENDPOINT="+l.awsURL, "S3_ACCESS_KEY_ID="+accessKey, "S3_SECRET_ACCESS_KEY="+secretKey)
	}
	return append(access,
		"PATH="+l.binDir(kopsVersion)+":/usr/bin:/bin",
		"HOME="+l.path("home"),
		"HTTPS_PROXY="+l.proxyURL,
		"HTTP_PROXY="+l.proxyURL,
		// Go's clients need no telling, but the AWS CLI does.
		"NO_PROXY=127.0.0.1",
		"AWS_EC2_METADATA_DISABLED=true",
		"KOPS_STATE_STORE="+StateStore,
		"KOPS_CLUSTER_NAME="+ClusterName,
		"KOPS_FEATURE_FLAGS="+features,

		"TF_CLI_CONFIG_FILE="+l.path("terraformrc"),
		"CHECKPOINT_DISABLE=1",
	)
}

// OperatorEnv is Env for whoever runs the upgrade. In a strict lab that has only a
// profile with a role and no region, and a network that Disconnect can cut.
func (l *Lab) OperatorEnv() []string {
	if !l.options.Strict {
		return l.Env()
	}
	env := slices.DeleteFunc(l.Env(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}, name)
	})
	return append(env, "AWS_CONFIG_FILE="+l.path("aws-config"), "HTTPS_PROXY="+l.operatorProxyURL, "HTTP_PROXY="+l.operatorProxyURL)
}

// thrifty is for the Go servers of a lab. Dozens share a few cores, and would spend much of them waking their own threads.
var thrifty = []string{"GOMAXPROCS=1", "GOGC=200"}

// serverEnv is for etcd and the API servers. What they would dial in the VPC goes to the log server, and not to the proxy.
func (l *Lab) serverEnv() []string {
	env := append(l.ownEnv("NO_PROXY=.ec2.internal,172.16.0.0/12"), thrifty...)
	if runtime.GOARCH != "amd64" {
		env = append(env, "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	}
	return env
}

// ownEnv is for the lab's own children, whose caches must stay out of Env's HOME.
func (l *Lab) ownEnv(extra ...string) []string {
	return append(append(l.Env(), "HOME="+l.path("run")), extra...)
}

func (l *Lab) binDir(kopsVersion string) string { return l.path("bin-kops-" + kopsVersion) }

func (l *Lab) linkPrograms(kopsVersion string) error {
	if err := kopsTool(kopsVersion).check(); err != nil {
		return err
	}
	dir := l.binDir(kopsVersion)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	programs := map[string]tool{"kops": kopsTool(kopsVersion), "kubectl": kubectlTool, "terraform": terraformTool, "tofu": tofuTool, "aws": awsTool, "jq": jqTool}
	for name, t := range programs {
		if t.check() != nil {
			continue // checkTools has seen to those that this lab needs
		}
		if err := os.Symlink(t.program(name), dir+"/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// prepareDir lays out what Env refers to.
func (l *Lab) prepareDir() error {
	if entries, _ := os.ReadDir(l.Dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty", l.Dir)
	}
	for _, dir := range []string{"home", "logs", "run"} {
		if err := os.MkdirAll(l.path(dir), 0o700); err != nil {
			return err
		}
	}
	mirror := fmt.Sprintf("provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", l.path("plugins"))
	if err := os.WriteFile(l.path("terraformrc"), []byte(mirror), 0o600); err != nil {
		return err
	}
	return errors.Join(l.mirrorProvider(), l.linkPrograms(l.options.KopsVersion))
}

// mirrorProvider offers terraform a script that starts the real AWS provider. Each terraform command hashes its
// providers, which for this one's gigabyte would be most of a lab's work.
func (l *Lab) mirrorProvider() error {
	root := l.options.provider().path("plugins")
	providers, err := filepath.Glob(root + "/*/*/*/*/*/terraform-provider-*")
	for _, provider := range providers {
		script := l.path("plugins") + strings.TrimPrefix(provider, root)
		text := "#!/bin/sh\nexec '" + strings.ReplaceAll(provider, "'", `'\''`) + "' \"$@\"\n"
		err = errors.Join(err, os.MkdirAll(filepath.Dir(script), 0o700), os.WriteFile(script, []byte(text), 0o700))
	}
	return err
}
