package lab

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"time"
)

var (
	specName    = regexp.MustCompile(`kops.k8s.io/cluster: (\S+)`)
	specImage   = regexp.MustCompile(`image: ubuntu/\S+`)
	specChannel = regexp.MustCompile(`channel: stable`)
	specStore   = regexp.MustCompile(`memfs://[^/\s]+(/|\b)`)
	specBase    = regexp.MustCompile(`configBase: \S+`)
	specNetwork = regexp.MustCompile(`(?m)^\s+(networkID: vpc-|id: subnet-|egress: (nat|tgw|eipalloc)-)`)
)

// Build applies one of kops's own test specs in a lab with NoCluster. The cluster gets the lab's name, region, store and
// image, and no DNS, since kops would ask real name servers about a zone. A spec that names an existing network is refused.
func (l *Lab) Build(ctx context.Context, spec string) error {
	if specNetwork.MatchString(spec) {
		return errors.New("it needs a network that someone else has made")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	channel, file := l.path("run", "channel.yaml"), l.path("run", "cluster.yaml")
	spec = strings.NewReplacer(specName.FindStringSubmatch(spec)[1], ClusterName, "us-test-1", Region, "arn:aws-test:", "arn:aws:").Replace(spec)
	spec = specImage.ReplaceAllString(spec, "image: "+image)
	spec = specChannel.ReplaceAllString(spec, "channel: file://"+channel)
	spec = specBase.ReplaceAllString(spec, "configBase: "+StateStore+"/"+ClusterName)
	spec = specStore.ReplaceAllString(spec, StateStore+"/")
	if err := errors.Join(os.WriteFile(channel, []byte("spec: {}\n"), 0o600), os.WriteFile(file, []byte(spec), 0o600)); err != nil {
		return err
	}
	if _, err := l.ownKops(ctx, "replace", "--force", "--filename", file); err != nil {
		return err
	}
	settings := []string{"spec.assets.fileRepository=" + l.assetsURL, "spec.networking.topology.dns=None", "spec.api.loadBalancer.class=Network"}
	if !strings.Contains(spec, "loadBalancer:") {
		settings = append(settings, "spec.api.loadBalancer.type=Public")
	}
	if err := l.edit(ctx, settings, "cluster"); err != nil {
		return err
	}
	return l.updateCluster(ctx)
}
