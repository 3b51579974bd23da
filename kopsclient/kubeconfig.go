package kopsclient

import (
	"context"
	"os"
	"slices"
	"time"
)

// AdminKubeconfig has kops sign an administrator's certificate. The kubeconfig is on disk only for a moment.
func (c *Client) AdminKubeconfig(ctx context.Context, lifetime time.Duration) ([]byte, error) {
	dir, err := os.MkdirTemp(c.config.Scratch, "admin-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := dir + "/kubeconfig"
	if _, err := c.read(ctx, slices.Concat(c.on("export", "kubeconfig", "--admin="+lifetime.String(), "--kubeconfig="+file), c.apiAccess())...); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}
