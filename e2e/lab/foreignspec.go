package lab

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"sigs.k8s.io/yaml"
)

var (
	specName  = regexp.MustCompile(`kops.k8s.io/cluster: (\S+)`)
	specImage = regexp.MustCompile(`image: ubuntu/\S+`)
	specStore = regexp.MustCompile(`memfs://[^/\s]+(/|\b)`)
)

var outOfReach = []struct {
	sign *regexp.Regexp
	why  string
}{
	{regexp.MustCompile(`(?m)^\s+(networkID: vpc-|id: subnet-|egress: (nat|tgw|eipalloc)-)`), "it needs a network that someone else has made"},
	{regexp.MustCompile(`externalPolicies:|policyARNs:|profile: arn:`), "it needs IAM policies or profiles that someone else has made"},
	{regexp.MustCompile(`targetGroupArn:|securityGroupOverride:|sg-exampleid\n`), "it needs target groups or security groups that someone else has made"},
	{regexp.MustCompile(`provider: "?external-dns|role: APIServer`), "it needs a DNS zone"},
	{regexp.MustCompile(`ipv6CIDR:`), "moto cannot describe IPv6 subnets"},
	{regexp.MustCompile(`(?m)^apiVersion: ([^k]|k[^o])`), "kops replace refuses objects that are not its own"},
}

// WhyNotBuilt says why Build cannot apply a spec, or returns "" if it can.
func WhyNotBuilt(spec string) string {
	for _, limit := range outOfReach {
		if limit.sign.MatchString(spec) {
			return limit.why
		}
	}
	return ""
}

// Build applies one of kops's own test specs in a lab with NoCluster. The cluster gets the lab's name, region, store and
// image, and no DNS, since kops would ask real name servers about a zone.
func (l *Lab) Build(ctx context.Context, spec string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	channel, file := l.path("run", "channel.yaml"), l.path("run", "cluster.yaml")
	spec = strings.NewReplacer(specName.FindStringSubmatch(spec)[1], ClusterName, "us-test-1", Region, "arn:aws-test:", "arn:aws:").Replace(spec)
	spec = specImage.ReplaceAllString(spec, "image: "+image)
	first, groups, _ := strings.Cut(strings.TrimPrefix(specStore.ReplaceAllString(spec, StateStore+"/"), "---\n"), "\n---")
	var cluster v1alpha2.Cluster
	if err := yaml.Unmarshal([]byte(first), &cluster); err != nil {
		return err
	}
	l.adopt(&cluster.Spec, channel)
	adopted, err := yaml.Marshal(cluster)
	spec = string(adopted) + "\n---" + groups
	if err := errors.Join(err, os.WriteFile(channel, []byte("spec: {}\n"), 0o600), os.WriteFile(file, []byte(spec), 0o600)); err != nil {
		return err
	}
	if _, err := l.ownKops(ctx, "replace", "--force", "--filename", file); err != nil {
		return err
	}
	return l.updateCluster(ctx)
}

func (l *Lab) adopt(spec *v1alpha2.ClusterSpec, channel string) {
	spec.Channel, spec.ConfigBase, spec.MasterPublicName, spec.DNSZone = "file://"+channel, StateStore+"/"+ClusterName, "", ""
	spec.Assets, spec.Topology, spec.LegacyAPI = cmp.Or(spec.Assets, &v1alpha2.AssetsSpec{}), cmp.Or(spec.Topology, &v1alpha2.TopologySpec{}), cmp.Or(spec.LegacyAPI, &v1alpha2.APISpec{})
	spec.Assets.FileRepository, spec.Topology.LegacyDNS = &l.assetsURL, &v1alpha2.DNSSpec{Type: "None"}
	spec.LegacyAPI.DNS, spec.LegacyAPI.LoadBalancer = nil, cmp.Or(spec.LegacyAPI.LoadBalancer, &v1alpha2.LoadBalancerAccessSpec{Type: v1alpha2.LoadBalancerTypePublic})
	spec.LegacyAPI.LoadBalancer.Class = v1alpha2.LoadBalancerClassNetwork
	if spec.Topology.Bastion != nil {
		spec.Topology.Bastion.PublicName = ""
	}
}
