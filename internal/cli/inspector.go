package cli

import (
	"context"
	"net/http"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/cloud"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

func (c *connection) inspector(kops *kopsclient.Client, api *kube.Client) checks.Inspector {
	open := func(ctx context.Context, url string) (kopsclient.Bucket, error) {
		location, err := cloud.ParseLocation(url)
		if err != nil {
			return nil, err
		}
		return c.account.OpenBucket(ctx, location)
	}
	return checks.Inspector{
		Kops: kops.Inspector(c.service.Cluster, open), Kube: api.Inspector(),
		Cloud: c.account.Inspector(c.service.Cluster), Mirrors: inspect.Mirrors{Client: http.DefaultClient},
	}
}
