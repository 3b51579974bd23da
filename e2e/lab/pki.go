package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"
)

// issueCredentials signs the API server's certificate and ours with the
// cluster's own authority, so that those which kops signs are accepted too.
func (l *Lab) issueCredentials(ctx context.Context) error {
	authority, err := l.readAuthority(ctx)
	if err != nil {
		return fmt.Errorf("reading the cluster's certificate authority: %w", err)
	}
	l.authority = authority
	// Like a real one, this certificate names no instance's address.
	serverCert, serverKey, err := issue(authority, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kubernetes-master"},
		DNSNames:    []string{"api.internal." + ClusterName, "kubernetes.default", "kubernetes.default.svc", "*." + Region + ".elb.amazonaws.com"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(100, 64, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return err
	}
	adminCert, adminKey, err := issue(authority, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "lab", Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return err
	}
	caCert := encodeCertificate(authority.Leaf.Raw)
	for name, content := range map[string][]byte{"ca.crt": caCert, "server.crt": serverCert, "server.key": serverKey} {
		if err := os.WriteFile(l.path("run", name), content, 0o600); err != nil {
			return err
		}
	}

	config := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{ClusterName: {Server: "https://" + l.apiAddress, CertificateAuthorityData: caCert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{ClusterName: {ClientCertificateData: adminCert, ClientKeyData: adminKey}},
		Contexts:       map[string]*clientcmdapi.Context{ClusterName: {Cluster: ClusterName, AuthInfo: ClusterName}},
		CurrentContext: ClusterName,
	}
	// The lab keeps its own copy, because kops rewrites a kubeconfig that it is given.
	for _, file := range []string{l.Kubeconfig, l.ownKubeconfig()} {
		if err := clientcmd.WriteToFile(config, file); err != nil {
			return err
		}
	}
	if l.RESTConfig, err = clientcmd.NewDefaultClientConfig(config, nil).ClientConfig(); err != nil {
		return err
	}
	l.RESTConfig.QPS = -1
	l.RESTConfig.WarningHandler = rest.NoWarnings{}
	l.Kubernetes, err = kubernetes.NewForConfig(l.RESTConfig)
	return err
}

func (l *Lab) ownKubeconfig() string { return l.path("run", "kubeconfig") }

func (l *Lab) readAuthority(ctx context.Context) (tls.Certificate, error) {
	object, err := l.AWS.S3.GetObject(ctx, &s3.GetObjectInput{
		Bucket: aws.String(Bucket),
		Key:    aws.String(ClusterName + "/pki/private/kubernetes-ca/keyset.yaml"),
	})
	if err != nil {
		return tls.Certificate{}, err
	}
	defer func() { _ = object.Body.Close() }()
	content, err := io.ReadAll(object.Body)
	if err != nil {
		return tls.Certificate{}, err
	}
	var keyset struct {
		Spec struct {
			Keys []struct{ PublicMaterial, PrivateMaterial []byte }
		}
	}
	if err := yaml.Unmarshal(content, &keyset); err != nil {
		return tls.Certificate{}, err
	}
	if len(keyset.Spec.Keys) != 1 {
		return tls.Certificate{}, errors.New("a new keyset should hold exactly one key")
	}
	return tls.X509KeyPair(keyset.Spec.Keys[0].PublicMaterial, keyset.Spec.Keys[0].PrivateMaterial)
}

func newAuthority() (tls.Certificate, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "the lab's AWS", NotBefore: time.Now().Add(-time.Hour)}, private)
	return tls.Certificate{Leaf: leaf, PrivateKey: private}, err
}

// issue returns a certificate and its new key, both as PEM.
func issue(authority tls.Certificate, template *x509.Certificate) (cert, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, private.Public(), authority.PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	return encodeCertificate(der), key, err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
