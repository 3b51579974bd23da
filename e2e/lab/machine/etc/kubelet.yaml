apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: {{.ProviderID}}
{{- with .Kubelet}}
staticPodPath: {{.PodManifestPath}}
clusterDNS: [{{.ClusterDNS}}]
clusterDomain: {{.ClusterDomain}}
protectKernelDefaults: {{.ProtectKernelDefaults}}
{{- with .MaxPods}}
maxPods: {{.}}
{{- end}}
kubeReserved: { {{range $name, $amount := .KubeReserved}}{{$name}}: "{{$amount}}", {{end}} }
systemReserved: { {{range $name, $amount := .SystemReserved}}{{$name}}: "{{$amount}}", {{end}} }
featureGates: { {{range $name, $isOn := .FeatureGates}}{{$name}}: {{$isOn}}, {{end}} }
{{- end}}
authentication: {x509: {clientCAFile: /srv/kubernetes/ca.crt}}
tlsCertFile: /srv/kubernetes/kubelet.crt
tlsPrivateKeyFile: /srv/kubernetes/kubelet.key

# The rest is for a machine that shares its kernel, has no systemd, and keeps its disk in memory.
cgroupDriver: cgroupfs
oomScoreAdj: 0
maxOpenFiles: 4096
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
