package controlplane

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

func (p *Plane) certificate() string { return p.path("rehearsal.crt") }
func (p *Plane) key() string         { return p.path("rehearsal.key") }

// writeCredentials makes one certificate, which is the authority, every server and every client. Nothing else trusts it.
func (p *Plane) writeCredentials() error {
	// kops uses RSA, and a cluster's list of cipher suites may count on that.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "rehearsal", Organization: []string{"system:masters"}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 0, 7),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	signed, errSigned := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certificatePEM, errCertificate := cert.EncodeCertificates(&x509.Certificate{Raw: signed})
	keyPEM, errKey := keyutil.MarshalPrivateKeyToPEM(key)
	return errors.Join(errSigned, errCertificate, errKey, cert.WriteCert(p.certificate(), certificatePEM), keyutil.WriteKey(p.key(), keyPEM))
}

func (p *Plane) restConfig(port string) *rest.Config {
	return &rest.Config{Host: urlOf(port), TLSClientConfig: rest.TLSClientConfig{CAFile: p.certificate(), CertFile: p.certificate(), KeyFile: p.key()}}
}

// writeKubeconfig returns the file's path.
func (p *Plane) writeKubeconfig(name, server string) (string, error) {
	return p.path(name), clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthority: p.certificate()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificate: p.certificate(), ClientKey: p.key()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, p.path(name))
}
