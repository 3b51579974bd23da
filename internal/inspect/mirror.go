package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	mirrorTimeout = 15 * time.Second
	maxJSONBytes  = 1 << 20

	manifestTypes = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " +
		"application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)

// Mirrors asks a cluster's file repository and image registry what they hold. It downloads nothing.
type Mirrors struct {
	Client *http.Client
}

// HasFile asks for a file's headers.
func (m Mirrors) HasFile(ctx context.Context, location string) (Presence, error) {
	answer, err := m.ask(ctx, http.MethodHead, location, nil)
	if err != nil {
		return Absent, err
	}
	return answer.presence()
}

// HasImage asks a registry for an image's manifest: anonymously or, if `docker login` left one, with the user's login.
func (m Mirrors) HasImage(ctx context.Context, reference string) (Presence, error) {
	image := model.ParseImage(reference)
	host, repository, _ := strings.Cut(image.Repository, "/")
	location := "https://" + host + "/v2/" + repository + "/manifests/" + cmp.Or(image.Digest, image.Tag, "latest")
	header := http.Header{"Accept": {manifestTypes}}
	answer, err := m.ask(ctx, http.MethodHead, location, header)
	if err == nil && answer.status == http.StatusUnauthorized {
		if authorization := m.authorization(ctx, answer.challenge, host, repository); authorization != "" {
			header.Set("Authorization", authorization)
			answer, err = m.ask(ctx, http.MethodHead, location, header)
		}
	}
	if err != nil {
		return Absent, err
	}
	return answer.presence()
}

var challengeField = regexp.MustCompile(`(\w+)="([^"]*)"`)

// authorization answers a registry's challenge, or returns "" if it cannot.
func (m Mirrors) authorization(ctx context.Context, challenge, host, repository string) string {
	login := dockerLogin(host)
	if !strings.HasPrefix(strings.ToLower(challenge), "bearer ") {
		return login
	}
	fields := map[string]string{}
	for _, match := range challengeField.FindAllStringSubmatch(challenge, -1) {
		fields[match[1]] = match[2]
	}
	realm, err := url.Parse(fields["realm"])
	if err != nil || realm.Scheme != "https" {
		return ""
	}
	realm.RawQuery = url.Values{"service": {fields["service"]}, "scope": {"repository:" + repository + ":pull"}}.Encode()
	header := http.Header{}
	if login != "" {
		header.Set("Authorization", login)
	}
	var grant struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	answer, err := m.ask(ctx, http.MethodGet, realm.String(), header)
	if err != nil || answer.status != http.StatusOK || json.Unmarshal(answer.body, &grant) != nil {
		return ""
	}
	return "Bearer " + cmp.Or(grant.Token, grant.AccessToken)
}

// dockerLogin reads a login that is kept in Docker's own file. Credential helpers are programs, and are not run.
func dockerLogin(host string) string {
	home, _ := os.UserHomeDir()
	raw, err := bounded.ReadFile(filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"), maxJSONBytes)
	var config struct {
		Auths map[string]struct {
			Auth string `json:"auth"`
		} `json:"auths"`
	}
	if err != nil || json.Unmarshal(raw, &config) != nil || config.Auths[host].Auth == "" {
		return ""
	}
	return "Basic " + config.Auths[host].Auth
}

type answer struct {
	host      string
	status    int
	challenge string
	body      []byte
}

func (m Mirrors) ask(ctx context.Context, method, location string, header http.Header) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, location, nil)
	if err != nil {
		return answer{}, errors.New("a mirror's address is not a URL")
	}
	if header != nil {
		request.Header = header
	}
	response, err := m.Client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		// The URL may hold a credential.
		err = withURL.Err
	}
	if err != nil {
		return answer{}, fmt.Errorf("asking %s: %w", request.URL.Host, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := bounded.Read(response.Body, maxJSONBytes)
	return answer{host: request.URL.Host, status: response.StatusCode, challenge: response.Header.Get("WWW-Authenticate"), body: body}, err
}

func (a answer) presence() (Presence, error) {
	switch a.status {
	case http.StatusOK:
		return Present, nil
	case http.StatusNotFound:
		return Absent, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return Refused, nil
	}
	return Absent, fmt.Errorf("%s answers with status %d", a.host, a.status)
}
