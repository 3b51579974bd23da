package kopsclient

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Replaced is the state store as it would be after `kops replace --force` of each manifest. Nothing is written to the real one.
// A manifest must be of a cluster or an instance group: kops would write any other kind to the real key store.
func (c *Client) Replaced(ctx context.Context, manifests [][]byte) (Bucket, error) {
	dir, err := os.MkdirTemp(c.config.Scratch, "replaced-")
	if err != nil {
		return nil, err
	}
	if err := c.config.Store.copySpec(ctx, filepath.Join(dir, c.config.Cluster)); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "manifests.yaml")
	if err := os.WriteFile(file, bytes.Join(manifests, []byte("\n---\n")), 0o600); err != nil {
		return nil, err
	}
	if _, err := c.read(ctx, "replace", "--force", "--filename="+file, "--state=file://"+dir); err != nil {
		return nil, err
	}
	return localSpec{Bucket: c.config.Store.specs, dir: dir}, nil
}

// localSpec reads from a directory, and is named as the real store.
type localSpec struct {
	Bucket
	dir string
}

func (s localSpec) Get(_ context.Context, key string, maxBytes int64) (state.Object, error) {
	body, err := bounded.ReadFile(filepath.Join(s.dir, key), maxBytes)
	return state.Object{Body: body}, err
}

func (s localSpec) List(_ context.Context, folder string) (keys []string, err error) {
	err = fs.WalkDir(os.DirFS(s.dir), folder, func(key string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			keys = append(keys, key)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return keys, err
}
