package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// source is a kind of text in which a signature is looked for.
type source int

const (
	// inPod is the state and log of a pod's first failing container, and the pod's warning events.
	inPod source = iota
	// inConsole is the serial console of an instance that has not joined. It shows what the user data prints, and
	// nothing of nodeup, which runs as a service and writes only to the journal.
	inConsole
	// inLaunch is the message of a failed scaling activity.
	inLaunch
	// inAPIError is our own failure to reach the API.
	inAPIError
)

// A signature recognises a cause by a line of text. To add one, add an entry to signatures, a sample to
// TestEverySignatureHasASample, and a row to docs/troubleshooting.md.
type signature struct {
	id      model.FindingID
	source  source
	pattern *regexp.Regexp
	// when narrows an inPod signature to some pods.
	when func(model.Pod) bool
	// threshold is how long the symptom must last, since a healthy boot shows many of them for a while.
	threshold time.Duration
	// message and fix may use the pattern's groups, as ${1}, and the placeholders of the source:
	// {workload}, {container}, {image}, {registry} and {logs} for a pod; {instance} for a console; {group} for both AWS sources.
	message, fix string
	// subject tells two findings of this kind apart, with the same placeholders.
	subject string
	// fatal causes cannot clear by themselves. For a pod, this counts only if kops's validation waits for it.
	fatal bool
	// fixedByRestart means that a new pod will not have the fault.
	fixedByRestart bool
}

const (
	tooNewFix = "Finish the control plane first: `kops-safe-upgrade --to VERSION` does, even though kops's validation fails. " +
		"These nodes recover once every API server has caught up."
	rerollFix = "then update the cluster and replace the new nodes."
)

var pattern = regexp.MustCompile

func crashesRepeatedly(pod model.Pod) bool {
	return pod.Failing.Crashed && pod.Failing.Restarts >= 2
}

// signatures is tried in order, so the more exact come first.
var signatures = []signature{
	{
		// Any kubelet says this in its first seconds. Where the versions prove the cause, findSkew has named it already.
		id: model.FindingWorkerTooNew, pattern: pattern(`services have not yet been read at least once`), threshold: 40 * time.Second,
		message: "The kubelet cannot list Services, so it starts no pod. That happens when it is newer than the API server that it reaches.",
		fix:     tooNewFix,
	},
	{
		id:      model.FindingServiceRange,
		pattern: pattern(`x509: certificate is valid for (?:[\d.]+, )*?((?:\d+\.){3}\d+), (?:[\d.]+, )*127\.0\.0\.1(?:, [\d.]+)*, not ((?:\d+\.){3}1)\b`),
		when:    func(pod model.Pod) bool { return pod.Critical || pod.HostNetwork }, fatal: true,
		message: "The service range has moved: pods reach the API at ${2}, but an API server's certificate is for ${1}.",
		fix: "Pin the old range, whose first address is ${2}, with `kops edit cluster --set spec.networking.serviceClusterIPRange=CIDR`, " +
			"then update the cluster and replace the control plane with `kops rolling-update cluster --cloudonly`.",
	},
	{
		id: model.FindingControllerStuck, subject: "{uid}", threshold: 30 * time.Second, fixedByRestart: true,
		pattern: pattern(`Failed to (?:verify datastore|reach apiserver).*(?:context deadline exceeded|Client\.Timeout exceeded)|` +
			`"https://[^"/]+:443/(?:apis?/|healthz)[^ ]*: (?:context deadline exceeded|net/http: request canceled \(Client\.Timeout exceeded)`),
		when:    func(pod model.Pod) bool { return pod.Failing.Running && !pod.Failing.Init },
		message: "{workload} is stuck on a dead connection: its requests to the API time out although the API is up.",
		fix:     "Restart it: {delete}.",
	},
	{
		id: "setting-rejected", subject: "{workload}", fatal: true,
		pattern: pattern(`unknown flag: \S+|flag provided but not defined: \S+|unrecognized feature gate: \S+|` +
			`cannot set feature gate \S+|admission-plugins plugin \S+ is unknown|unknown admission plugin: \S+`),
		when:    func(pod model.Pod) bool { return pod.Failing.Crashed },
		message: "{workload} refuses to start with a setting that this version does not have (${0}).",
		fix:     "Remove the setting from the cluster's spec, " + rerollFix,
	},
	{
		id: model.FindingImageCannotRun, subject: "{image}", fatal: true, when: crashesRepeatedly,
		pattern: pattern(`exec format error|error while loading shared libraries|GLIBC_[\d.]+' not found|[Ii]llegal instruction|exits with code (?:126|127|132) `),
		message: "The image {image} cannot run {where}: {container} of {workload} exits at once.",
		fix:     "{advice}Use a release of the image that works there, and replace no more nodes of this kind until then. Its log: {logs}.",
	},
	{
		id: "image-missing", subject: "{image}", threshold: 20 * time.Second, fatal: true,
		pattern: pattern(`(?i)(?:failed to pull|ErrImagePull|ImagePullBackOff).*(?:: not found|manifest unknown|no match for platform|no matching manifest)|InvalidImageName`),
		when:    cannotPull,
		message: "The image {image} of {workload} does not exist {where}.",
		fix:     "Correct its name or tag, or push it to {registry} for each architecture that you run.",
	},
	{
		id: "image-pull-failed", subject: "{registry}", threshold: 45 * time.Second, when: cannotPull,
		pattern: pattern(`(?i)failed to pull|ErrImagePull|ImagePullBackOff`),
		message: "Images cannot be pulled from {registry} {where}, such as {image}.",
		fix:     "Check the nodes' route to {registry}, their credentials and its rate limit. Old nodes may only have had the image cached.",
	},
	{
		id: "etcd-down", threshold: 4 * time.Minute,
		pattern: pattern(`(?:127\.0\.0\.1|localhost):(?:400[12]|2379)\b.*(?:connection refused|deadline exceeded)|\[-\]etcd failed|etcdserver: (?:no leader|request timed out)`),
		when:    func(pod model.Pod) bool { return pod.Static && pod.Workload == model.KubeAPIServer },
		message: "etcd has not come back: the API server {where} cannot reach its member.",
		fix:     "Replace no other control-plane node. Read /var/log/etcd.log on that node, and check that the etcd volumes are attached to it.",
	},
	{
		id: "etcd-down", threshold: 45 * time.Second, pattern: pattern(`exits with code`),
		when: func(pod model.Pod) bool {
			return pod.Static && strings.HasPrefix(pod.Workload, "etcd") && crashesRepeatedly(pod)
		},
		message: "etcd has not come back: {workload} keeps crashing {where}.",
		fix:     "Replace no other control-plane node. Check that this etcd-manager has the etcd version that is running: {logs}.",
	},
	{
		id: "kops-controller-down", threshold: 45 * time.Second, pattern: pattern(`exits with code`),
		when:    func(pod model.Pod) bool { return pod.Workload == "kops-controller" && crashesRepeatedly(pod) },
		message: "kops-controller keeps crashing {where}. No new worker can join without it.",
		fix:     "Replace no worker until it runs. Its log: {logs}.",
	},

	{
		id: "boot-download-failed", source: inConsole, subject: "{group}", threshold: 2 * time.Minute,
		pattern: pattern(`All downloads failed`),
		message: "{instance} of {group} cannot download nodeup.",
		fix:     "Check the subnet's outbound route, or that spec.assets.fileRepository has this version's files: `kops get assets --copy`.",
	},

	{
		id: model.FindingNoCapacity, source: inLaunch, subject: "{group}", threshold: 20 * time.Second,
		pattern: pattern(`(?i)sufficient \S+ capacity|Insufficient\w*Capacity|no Spot capacity|capacity-not-available|UnfulfillableCapacity|SpotMaxPriceTooLow|Spot request price`),
		message: "EC2 has no capacity for {group}.",
		fix:     "Auto Scaling keeps trying. To go on sooner, give the group more instance types or zones, or on-demand instances: `kops edit instancegroup {group}`.",
	},
	{
		id: "quota-reached", source: inLaunch, subject: "{group}", threshold: 20 * time.Second,
		pattern: pattern(`(?i)(?:Vcpu|Instance|Volume)LimitExceeded|vCPU limit|Max ?spot ?instance ?count|your quota allows`),
		message: "An EC2 quota keeps {group} from launching an instance.",
		fix:     "Raise the quota, or replace fewer instances at a time.",
	},
	{
		id: "subnet-full", source: inLaunch, subject: "{group}", threshold: 20 * time.Second,
		pattern: pattern(`(?i)InsufficientFreeAddresses|not enough free addresses|insufficient free addresses`),
		message: "A subnet of {group} has no free address.",
		fix:     "Free addresses there, such as those of unattached network interfaces, or give the group another subnet.",
	},
	{
		id: "machine-image-unusable", source: inLaunch, subject: "{group}", threshold: 20 * time.Second, fatal: true,
		pattern: pattern(`(?i)InvalidAMIID|image id .* does not exist|AMI \S+ is (?:not available|disabled)|Not authorized for images|does not match the architecture`),
		message: "{group} cannot launch an instance: its machine image is gone, or does not fit its instance type.",
		fix:     "Set spec.image with `kops edit instancegroup {group}`, then update the cluster.",
	},
	{
		id: "launch-failed", source: inLaunch, subject: "{group}", threshold: 45 * time.Second, pattern: pattern(`^`),
		message: "{group} cannot launch an instance.",
		fix:     "Fix the error in the scaling activity. Auto Scaling keeps trying.",
	},

	{
		id: "api-credentials", source: inAPIError, pattern: pattern(`Unauthorized|asked for the client to provide credentials|is forbidden|getting credentials|tls: expired certificate`),
		message: "The Kubernetes API does not accept these credentials.",
		fix:     "Renew them, as with `kops export kubeconfig --admin`, and check this machine's clock.",
	},
	{
		id: "api-address", source: inAPIError, pattern: pattern(`no such host|203\.0\.113\.123|fd00:dead:add|x509: `),
		message: "The API's DNS name does not point to this cluster's API server.",
		fix:     "Check its DNS record against the control plane's addresses. If you reach it through a tunnel, pass --api-server or --use-kubeconfig.",
	},
	{
		id: "api-unreachable", source: inAPIError, pattern: pattern(`^`),
		message: "The Kubernetes API does not answer.",
		fix: "Check your route to it. Then read `journalctl -u kops-configuration`, /var/log/kube-apiserver.log and /var/log/etcd.log " +
			"on a control-plane instance.",
	},
}

func cannotPull(pod model.Pod) bool {
	return slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName"}, pod.Failing.Reason)
}

// imageAdvice is what is known about particular broken images.
var imageAdvice = map[string]string{
	"calico/node:v3.27.2": "calico/node v3.27.2 is known not to run on arm64, and v3.27.3 fixes that. ",
}
