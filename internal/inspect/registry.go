package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

const manifestTypes = string(types.OCIImageIndex + ", " + types.OCIManifestSchema1 + ", " + types.DockerManifestList + ", " + types.DockerManifestSchema2)

// HasImage asks a registry for an image's manifest. Only if that is refused does it look for the login that Docker or
// Podman would use, since that may run a credential helper, such as ECR's.
func (m Mirrors) HasImage(ctx context.Context, reference string) (Presence, error) {
	image, err := name.ParseReference(reference)
	if err != nil {
		return Absent, fmt.Errorf("%.200q is not a valid image name; check spec.assets", redact.Quoted(reference))
	}
	presence, err := m.headManifest(ctx, image, authn.Anonymous)
	if presence != Refused {
		return presence, err
	}
	login, err := findLogin(ctx, image.Context())
	if err != nil {
		return Refused, fmt.Errorf("%s needs a login, and yours cannot be read (%s); check Docker's config.json and its credential helpers",
			image.Context().RegistryStr(), redact.Quoted(err.Error()))
	}
	if login == authn.Anonymous {
		return Refused, nil
	}
	return m.headManifest(ctx, image, login)
}

// headManifest does not use remote.Head, which fails without a header that registries need not send.
func (m Mirrors) headManifest(ctx context.Context, image name.Reference, login authn.Authenticator) (Presence, error) {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	repository := image.Context()
	loggedIn, err := transport.NewWithContext(ctx, repository.Registry, login, httpsOnly{m.Client}, []string{image.Scope(transport.PullScope)})
	if err != nil {
		return failure(repository.RegistryStr(), err)
	}
	location := "https://" + repository.RegistryStr() + "/v2/" + repository.RepositoryStr() + "/manifests/" + image.Identifier()
	return head(ctx, &http.Client{Transport: loggedIn}, location, http.Header{"Accept": {manifestTypes}})
}

// findLogin gives up on a credential helper that hangs, which the library would wait for.
func findLogin(ctx context.Context, repository name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("a credential helper did not answer within 1m"))
	defer cancel()
	var login authn.Authenticator
	done := make(chan error, 1)
	go func() {
		var err error
		login, err = authn.DefaultKeychain.Resolve(repository)
		done <- err
	}()
	select {
	case err := <-done:
		return login, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// httpsOnly keeps a login from going out unencrypted: at a private address the library tries plain HTTP too.
type httpsOnly struct{ client *http.Client }

func (h httpsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	switch {
	case request.URL.Scheme != "https":
		return nil, errors.New("a registry must use HTTPS")
	case h.client.Transport == nil:
		return http.DefaultTransport.RoundTrip(request)
	}
	return h.client.Transport.RoundTrip(request)
}
