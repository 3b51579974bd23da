package kopsclient

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// keepKeysAsTheyAre stops a preview from writing to the key store, which stays the real one.
const keepKeysAsTheyAre = "--lifecycle-overrides=Keypair=ExistsAndWarnIfChanges,Secret=ExistsAndWarnIfChanges,MirrorKeystore=Ignore,MirrorSecrets=Ignore"

// PreviewDryRun lists what a full update to version would change, and writes nothing.
func (c *Client) PreviewDryRun(ctx context.Context, version model.Version) (changes model.Changes, err error) {
	err = c.onCopy(ctx, version, func(future *Client) error {
		changes, err = future.dryRun(ctx, future.updateArgs(keepKeysAsTheyAre))
		return err
	})
	return changes, err
}

// PreviewRender renders the cluster as it would be at version into dir, and writes nothing else.
func (c *Client) PreviewRender(ctx context.Context, version model.Version, dir string) error {
	return c.onCopy(ctx, version, func(future *Client) error {
		_, err := future.read(ctx, future.updateArgs("--target=terraform", "--out="+dir, keepKeysAsTheyAre)...)
		return err
	})
}

// onCopy hands use a client whose state store is a local copy of the spec, with the version set.
func (c *Client) onCopy(ctx context.Context, version model.Version, use func(*Client) error) error {
	dir, err := os.MkdirTemp(c.config.Scratch, "store-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := c.config.Store.copySpec(ctx, filepath.Join(dir, c.config.Cluster)); err != nil {
		return err
	}

	future := *c
	future.config.StateStore = "file://" + dir
	// The copy still publishes to the real configBase, unless terraform is what manages those files.
	future.extraEnv = []string{"KOPS_FEATURE_FLAGS=" + os.Getenv("KOPS_FEATURE_FLAGS") + ",+TerraformManagedFiles"}
	// A spec that names no configBase would take the copy for it, and find no keys there.
	edit := future.on("edit", "cluster", "--set=spec.kubernetesVersion="+version.String(), "--set=spec.configStore.base="+c.config.Store.configBase)
	if _, err := future.read(ctx, edit...); err != nil {
		return err
	}
	return use(&future)
}

func (s *Store) copySpec(ctx context.Context, dir string) error {
	config, err := s.specs.Get(ctx, path.Join(s.name, "config"), maxObjectBytes)
	if err != nil {
		return err
	}
	files := []file{{path: "config", body: config.Body}}
	for _, name := range []string{"instancegroup", "clusteraddons"} {
		inFolder, err := s.folder(ctx, name)
		if err != nil {
			return err
		}
		files = append(files, inFolder...)
	}
	for _, file := range files {
		if !filepath.IsLocal(file.path) {
			return fmt.Errorf("the state store has the unexpected key %q", file.path)
		}
		target := filepath.Join(dir, file.path)
		if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(target, file.body, 0o600); err != nil {
			return err
		}
	}
	return nil
}
