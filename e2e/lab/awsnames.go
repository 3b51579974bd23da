package lab

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
)

// A strict lab sets no endpoint variables, since kops treats a custom S3 endpoint differently from S3. Its proxy
// connects AWS's own names to this server on loopback, under an authority that only the lab's children trust.

func isAWS(host string) bool { return strings.HasSuffix(host, ".amazonaws.com") }

var bucketInHost = regexp.MustCompile(`^(.+?)\.s3[.-]`)

func (l *Lab) serveAWSNames() error {
	authority, err := newAuthority()
	if err != nil {
		return err
	}
	if err := os.WriteFile(l.path("aws-ca.crt"), encodeCertificate(authority.Leaf.Raw), 0o600); err != nil {
		return err
	}
	profile := fmt.Sprintf("[default]\nrole_arn = %s\nsource_profile = keys\n\n[profile keys]\naws_access_key_id = %s\naws_secret_access_key = %s\n", roleARN, operatorKey, secretKey)
	if err := os.WriteFile(l.path("aws-config"), []byte(profile), 0o600); err != nil {
		return err
	}

	var certificates sync.Map
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if known, ok := certificates.Load(hello.ServerName); ok {
			return known.(*tls.Certificate), nil
		}
		cert, key, err := issue(authority, &x509.Certificate{DNSNames: []string{hello.ServerName}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(cert, key)
		certificates.Store(hello.ServerName, &pair)
		return &pair, err
	}})
	if err != nil {
		return err
	}
	l.awsTLSAddress = listener.Addr().String()
	l.serveOn(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if match := bucketInHost.FindStringSubmatch(r.Host); match != nil {
			r.URL.Path, r.URL.RawPath = strings.TrimSuffix("/"+match[1]+r.URL.Path, "/"), ""
		}
		r.Host = l.motoAddress
		l.gateway.ServeHTTP(w, r)
	}))
	return nil
}
