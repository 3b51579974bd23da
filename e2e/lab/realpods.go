package lab

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Places on a real machine. Those of etcd's client are kops's own.
const (
	certificates  = "/srv/kubernetes"
	etcdClient    = certificates + "/kube-apiserver/etcd-client"
	etcdAuthority = certificates + "/kube-apiserver/etcd-ca.crt"
	etcdImages    = "/opt/images"
)

func kubeconfigOf(component string) string { return path.Join(certificates, component, "kubeconfig") }

// runnable completes a static pod as nodeup does, with the lab's paths.
func (l *Lab) runnable(m *machine, manifest *corev1.Pod) *corev1.Pod {
	pod := manifest.DeepCopy()
	main := &pod.Spec.Containers[0]
	// kops hands on its own endpoint for S3, which is on our loopback. The image has the right one.
	main.Env = slices.DeleteFunc(main.Env, func(variable corev1.EnvVar) bool { return strings.HasPrefix(variable.Name, "S3_") })
	mounts, key := []string{toolsMount, certificates, "/usr", "/local"}, certificates+"/server.key"
	switch pod.Name {
	case "kube-apiserver":
		main.Args = append(main.Args,
			"--advertise-address="+m.Address, "--client-ca-file="+certificates+"/ca.crt",
			"--tls-cert-file="+certificates+"/server.crt", "--tls-private-key-file="+key,
			"--service-account-key-file="+key, "--service-account-signing-key-file="+key,
			"--kubelet-client-certificate="+certificates+"/kubelet-api.crt", "--kubelet-client-key="+certificates+"/kubelet-api.key",
			"--etcd-cafile="+etcdAuthority, "--etcd-certfile="+etcdClient+".crt", "--etcd-keyfile="+etcdClient+".key")
		addAPIServerProbes(main)
	case "kube-controller-manager":
		main.Args = append(main.Args, "--kubeconfig="+kubeconfigOf(pod.Name), "--root-ca-file="+certificates+"/ca.crt", "--service-account-private-key-file="+key)
	case "kube-scheduler":
		main.Args = append(main.Args, "--kubeconfig="+kubeconfigOf(pod.Name))
	case "kube-proxy":
		// The size of the connection table is a setting of the whole kernel.
		main.Args = append(main.Args, "--kubeconfig="+kubeconfigOf(pod.Name), "--conntrack-max-per-core=0", "--oom-score-adj=0")
		main.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	}
	if main.Name == "etcd-manager" {
		l.standInForEtcdManager(m.Group, pod)
	}
	for _, dir := range mounts {
		name := "lab-" + path.Base(dir)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}})
		for i := range pod.Spec.Containers {
			c := &pod.Spec.Containers[i]
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: true})
		}
	}
	return pod
}

// addAPIServerProbes has nodeup's, which go through the sidecar.
func addAPIServerProbes(c *corev1.Container) {
	probe := func(path string, delay, timeout, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Path: path, Port: intstr.FromInt32(3990)}},
			InitialDelaySeconds: delay, TimeoutSeconds: timeout, PeriodSeconds: period, FailureThreshold: failures,
		}
	}
	c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = probe("/livez", 10, 300, 10, 30), probe("/livez", 10, 15, 10, 8), probe("/healthz", 0, 15, 1, 3)
}

// memberAddress moves with a group's volumes, as the names in etcd-manager's hosts file do.
func (l *Lab) memberAddress(group string) string {
	return fmt.Sprint("172.21.0.", 11+slices.Index(l.controlPlaneGroups(), group))
}

func (l *Lab) standInForEtcdManager(group string, pod *corev1.Pod) {
	peers := map[string]string{}
	for _, peer := range l.controlPlaneGroups() {
		peers[peer] = l.memberAddress(peer)
	}
	encoded, _ := json.Marshal(peers) // These are strings.
	c := &pod.Spec.Containers[0]
	c.Command, c.Env = nil, append(c.Env, corev1.EnvVar{Name: "MEMBER", Value: group}, corev1.EnvVar{Name: "PEERS", Value: string(encoded)})
	// This containerd cannot mount an image.
	for i, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			_, release, _ := strings.Cut(volume.Image.Reference, ":v")
			source := &corev1.HostPathVolumeSource{Path: etcdImages + "/etcd-" + release, Type: new(corev1.HostPathDirectoryOrCreate)}
			pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{HostPath: source}
		}
	}
}
