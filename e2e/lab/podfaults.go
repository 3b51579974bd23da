package lab

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type podFaultKind int

const (
	healthy podFaultKind = iota
	// crashing is a container that exits at each start.
	crashing
	// unconfigured is a container that the kubelet cannot create.
	unconfigured
	// sandboxless is a pod that gets no network.
	sandboxless
	// hung is a container that runs and fails its readiness probe.
	hung
)

// A podFault is what keeps a pod from being Ready.
type podFault struct {
	kind      podFaultKind
	container string
	exitCode  int32
	log       string
	// reason and message are those of the pod's warning event.
	reason, message string
}

const (
	servicesUnread = "services have not yet been read at least once, cannot construct envvars"
	noCNI          = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady " +
		"message:Network plugin returns error: cni plugin not initialized"
	noNodeName = `Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox: plugin type="calico" ` +
		"failed (add): stat /var/lib/calico/nodename: no such file or directory: check that the calico/node container is running and has mounted /var/lib/calico/"
	cniInstaller = "install-cni"
)

// causes is all that can make a pod ail, as it stands during one pass of the kubelets.
type causes struct {
	images []*brokenImage
	hangs  []*hang
	// oldestAPI is the lowest minor version among the API servers.
	oldestAPI uint
	// certified is an API server's own idea of serviceIP, if the two differ.
	serviceIP, certified string
	lastControlPlaneLoss time.Time
	// agents are the pod templates of the DaemonSets that set up the pod network.
	agents []*corev1.PodSpec
}

func (l *Lab) currentCauses(api *apiSession, systems []*system) causes {
	l.faults.mu.Lock()
	c := causes{images: l.faults.images, hangs: l.faults.hangs, oldestAPI: api.minor}
	l.faults.mu.Unlock()
	c.lastControlPlaneLoss = l.fleet.lastControlPlaneLoss()
	if service, err := api.services.Services(metav1.NamespaceDefault).Get("kubernetes"); err == nil {
		c.serviceIP = service.Spec.ClusterIP
	}
	for _, s := range systems {
		if !s.role.servesAPI() {
			continue
		}
		c.oldestAPI = min(c.oldestAPI, s.apiServer.Minor())
		// nodeup puts the first address of the service range in the API server's certificate.
		if prefix, err := netip.ParsePrefix(s.config.Networking.ServiceClusterIPRange); err == nil && c.serviceIP != "" && prefix.Addr().Next().String() != c.serviceIP {
			c.certified = prefix.Addr().Next().String()
		}
	}
	for _, set := range api.allDaemonSets() {
		if isNetworkAgent(&set.Spec.Template.Spec) {
			c.agents = append(c.agents, &set.Spec.Template.Spec)
		}
	}
	return c
}

func isNetworkAgent(spec *corev1.PodSpec) bool { return spec.HostNetwork && installerIndex(spec) >= 0 }

func installerIndex(spec *corev1.PodSpec) int {
	return slices.IndexFunc(spec.InitContainers, func(c corev1.Container) bool { return strings.HasPrefix(c.Name, cniInstaller) })
}

// atStart returns what stops a pod's containers from starting on a machine.
func (c causes) atStart(spec *corev1.PodSpec, static bool, s *system) podFault {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		crash := podFault{kind: crashing, container: container.Name, reason: "BackOff", message: "Back-off restarting failed container " + container.Name}
		if !static && s.role == Worker && s.kubelet.Minor() > c.oldestAPI {
			return podFault{kind: unconfigured, container: container.Name, reason: "Failed", message: "Error: " + servicesUnread}
		}
		if container.Name == cniInstaller && c.certified != "" {
			crash.exitCode = 1
			crash.log = fmt.Sprintf("[INFO][1] cni-installer/<nil> <nil>: Installed /host/opt/cni/bin/calico\n"+
				`[ERROR][1] cni-installer/<nil> <nil>: Unable to create token for CNI kubeconfig error=Post "https://%[1]s:443/api/v1/namespaces/kube-system/`+
				`serviceaccounts/calico-node/token": tls: failed to verify certificate: x509: certificate is valid for %[2]s, 127.0.0.1, not %[1]s`,
				c.serviceIP, c.certified)
			return crash
		}
		for _, broken := range c.images {
			if broken.isOn(s) && strings.Contains(container.Image, broken.Image) {
				crash.exitCode, crash.log = broken.ExitCode, broken.Log
				return crash
			}
		}
	}
	return podFault{}
}

// ofNetwork returns what is wrong with the pods that need the pod network, on a machine whose agent has not started.
// The Node itself is Ready once the agent has got past installing the plugin.
func (c causes) ofNetwork(s *system) (a podFault, nodeReady bool) {
	for _, agent := range c.agents {
		failure := c.atStart(agent, false, s)
		if failure.kind == healthy {
			continue
		}
		if slices.ContainsFunc(agent.InitContainers[:installerIndex(agent)+1], func(c corev1.Container) bool { return c.Name == failure.container }) {
			return podFault{kind: sandboxless, reason: "NetworkNotReady", message: "network is not ready: " + noCNI}, false
		}
		return podFault{kind: sandboxless, reason: "FailedCreatePodSandBox", message: noNodeName}, true
	}
	return podFault{}, true
}

// whileRunning returns what has befallen a pod that started well.
func (c causes) whileRunning(pod *corev1.Pod, started time.Time) podFault {
	for _, h := range c.hangs {
		ours := strings.HasPrefix(pod.Name, h.deployment+"-"+pod.Labels["pod-template-hash"])
		if ours && c.lastControlPlaneLoss.After(h.from) && c.lastControlPlaneLoss.After(started) {
			return podFault{
				kind: hung, container: pod.Spec.Containers[0].Name,
				reason: "Unhealthy", message: "Readiness probe failed: Error verifying datastore: context deadline exceeded",
				log: fmt.Sprintf(`[ERROR][1] main.go 207: Failed to verify datastore error=Get "https://%s:443/apis/crd.projectcalico.org/v1/`+
					`clusterinformations/default": context deadline exceeded`+"\n"+
					"[ERROR][1] main.go 238: Failed to reach apiserver error=<nil>", c.serviceIP),
			}
		}
	}
	return podFault{}
}

func (f *fleet) lastControlPlaneLoss() (last time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		if m.boot.role == ControlPlane && m.terminated.After(last) {
			last = m.terminated
		}
	}
	return last
}
