package lab

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"embed"
	"errors"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"text/template"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	kopsapi "k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/flagbuilder"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

//go:embed machine
var machineTemplates embed.FS

// A disk is the files that nodeup would write for a real machine. It keeps the first error.
type disk struct {
	lab     *Lab
	machine *machine
	dir     string
	err     error
}

func (l *Lab) writeDisk(m *machine, podRange string) (dir string, err error) {
	d := &disk{lab: l, machine: m, dir: l.path("run", "machines", m.ID)}
	d.addTemplates(podRange)
	d.addKubelet()
	d.addCredentials()
	for _, manifest := range m.system.staticPods {
		content, err := yaml.Marshal(l.runnable(m, manifest))
		d.write(path.Join(m.system.config.KubeletConfig.PodManifestPath, manifest.Name+".manifest"), content, err)
	}
	if m.boot.role == ControlPlane {
		d.addEtcd()
	}
	return d.dir, d.err
}

func (d *disk) place(name string) string {
	file := filepath.Join(d.dir, name)
	d.err = errors.Join(d.err, os.MkdirAll(filepath.Dir(file), 0o755))
	return file
}

// write takes the error of making the content. Containers read these files as various users.
func (d *disk) write(name string, content []byte, err error) {
	err = errors.Join(err, os.WriteFile(d.place(name), content, 0o755))
	d.err = errors.Join(d.err, err)
}

func (d *disk) link(name, target string) {
	err := os.Symlink(target, d.place(name))
	d.err = errors.Join(d.err, err)
}

// apiHost is where api.internal leads. The control plane talks to its own server.
func (d *disk) apiHost() string {
	if d.machine.boot.role == ControlPlane {
		return "127.0.0.1"
	}
	return host.Router
}

func (d *disk) addTemplates(podRange string) {
	m := d.machine
	values := struct {
		Name, Address, ProviderID, PodRange, API, Registry string
		Kubelet                                            kopsapi.KubeletConfigSpec
	}{m.ID, m.Address, m.system.node.Spec.ProviderID, podRange, d.apiHost(), routerURL(registryPort), m.system.config.KubeletConfig}
	err := fs.WalkDir(machineTemplates, "machine", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := template.ParseFS(machineTemplates, name)
		if err != nil {
			return err
		}
		var content bytes.Buffer
		err = file.Execute(&content, values)
		d.write(strings.TrimPrefix(name, "machine"), content.Bytes(), err)
		return nil
	})
	d.err = errors.Join(d.err, err)
}

func (d *disk) addKubelet() {
	m := d.machine
	programs, errTool := kubernetesTool(m.system.kubelet)
	d.link("/local/bin/kubelet", programs.mounted("bin", "kubelet"))
	// A kubelet may not give itself a role. kops-controller sets the labels.
	config := m.system.config.KubeletConfig
	config.NodeLabels = nil
	flags, err := flagbuilder.BuildFlagsList(&config)
	flags = append(flags, "--config=/etc/kubelet.yaml", "--node-ip="+m.Address, "--register-with-taints="+strings.Join(config.Taints, ","))
	// No scenario needs fresh statistics of containers, and gathering them takes processor time.
	flags = append(flags, "--housekeeping-interval=2m")
	d.write("/etc/kubelet-flags", []byte(strings.Join(flags, " ")), errors.Join(errTool, err))
}

func (d *disk) addCertificate(name string, template *x509.Certificate) {
	cert, key, err := issue(d.lab.authority, template)
	d.write(name+".crt", cert, err)
	d.write(name+".key", key, nil)
}

func clientOf(user string, groups ...string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: user, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

func (d *disk) addKubeconfig(name string, client *x509.Certificate) {
	cert, key, errIssue := issue(d.lab.authority, client)
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"local": {Server: "https://api.internal." + ClusterName, CertificateAuthorityData: d.lab.RESTConfig.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"local": {ClientCertificateData: cert, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{"local": {Cluster: "local", AuthInfo: "local"}},
		CurrentContext: "local",
	})
	d.write(name, content, errors.Join(errIssue, err))
}

// addCredentials gives each program the identity that kops does.
func (d *disk) addCredentials() {
	m, ca := d.machine, d.lab.RESTConfig.CAData
	d.write(certificates+"/ca.crt", ca, nil)
	d.addKubeconfig(m.system.config.KubeletConfig.KubeconfigPath, clientOf("system:node:"+m.ID, "system:nodes"))
	d.addKubeconfig(kubeconfigOf("kube-proxy"), clientOf("system:kube-proxy"))
	d.addCertificate(certificates+"/kubelet", &x509.Certificate{
		DNSNames: []string{m.ID}, IPAddresses: []net.IP{net.ParseIP(m.Address)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if m.boot.role != ControlPlane {
		return
	}
	for _, name := range []string{"server.crt", "server.key"} {
		content, err := os.ReadFile(d.lab.path("run", name))
		d.write(certificates+"/"+name, content, err)
	}
	for _, component := range []string{"kube-controller-manager", "kube-scheduler"} {
		d.addKubeconfig(kubeconfigOf(component), clientOf("system:"+component))
	}
	d.addKubeconfig("/var/lib/kops/kubeconfig", clientOf("kops", "system:masters"))
	d.addCertificate(certificates+"/kubelet-api", clientOf("kubelet-api"))
	d.addCertificate(etcdClient, clientOf("kube-apiserver"))
	d.write(etcdAuthority, ca, nil)
	const healthcheck = "/etc/kubernetes/kube-apiserver-healthcheck/secrets"
	d.addCertificate(healthcheck+"/client", clientOf("kube-apiserver-healthcheck"))
	d.write(healthcheck+"/ca.crt", ca, nil)
	// kops's addons mount these.
	d.write("/etc/kubernetes/cloud.config", nil, nil)
	d.write("/etc/kubernetes/kops-controller/server.crt", nil, nil)
}

// addEtcd lays out each release as its image has it. etcdctl is an older one, which can talk to them all.
func (d *disk) addEtcd() {
	offered := etcdTools
	if d.lab.options.OldNodesLackNewEtcd && !d.lab.fleet.watching() {
		offered = offered[:1]
	}
	for _, etcd := range offered {
		programs := path.Join(etcdImages, string(etcd), "usr/local/bin")
		d.link(programs+"/etcd", etcd.mounted("bin", "etcd"))
		d.link(programs+"/etcdctl", etcdTool.mounted("bin", "etcdctl"))
	}
}
