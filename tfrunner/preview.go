package tfrunner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/tffile"
)

// Preview plans what render writes, in a stand-in for the user's folders, and without the state lock.
// It writes nothing outside the scratch directory.
func (r *Runner) Preview(ctx context.Context, render func(Layout) error) (*Plan, error) {
	if dataDir := os.Getenv("TF_DATA_DIR"); dataDir != "" && dataDir != ".terraform" {
		return nil, fault.New(fault.Usage, "with TF_DATA_DIR set, a preview would write to that directory").WithFix("Unset TF_DATA_DIR.")
	}
	root, err := os.MkdirTemp(r.config.Scratch, "preview-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(root) }()

	real := r.config.Layout
	if err := (standIn{real: real, root: root}).build(string(filepath.Separator)); err != nil {
		return nil, err
	}
	launcher, err := child.Watched(r.config.Binary, r.config.Scratch, true)
	if err != nil {
		return nil, err
	}
	preview := &Runner{config: r.config, launcher: launcher}
	preview.config.Layout = Layout{Dir: filepath.Join(root, real.Dir), Out: filepath.Join(root, real.Out)}
	if err := render(preview.config.Layout); err != nil {
		return nil, err
	}
	plan, err := preview.plan(ctx, tfexec.Lock(false))
	// A session can end under any request, and the checks have no other retry.
	if errors.Is(err, fault.ErrExpired) {
		return preview.plan(ctx, tfexec.Lock(false))
	}
	return plan, err
}

// standIn mirrors the file system under root. Only the way down to the layout's two folders is made of real
// directories; all else is a link, so that a module at ../modules is found without copying the user's disk.
type standIn struct {
	real Layout
	root string
}

func (s standIn) build(dir string) error {
	if err := os.MkdirAll(filepath.Join(s.root, dir), 0o700); err != nil {
		return err
	}
	// A folder on the way may be one that we can pass through but not list, or one that kops has yet to make.
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	onTheWay := map[string]bool{}
	for _, goal := range []string{s.real.Dir, s.real.Out} {
		if rest, err := filepath.Rel(dir, goal); err == nil && rest != "." && filepath.IsLocal(rest) {
			next, _, _ := strings.Cut(rest, string(filepath.Separator))
			onTheWay[next] = true
		}
	}
	for name := range onTheWay {
		if err := s.build(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if !onTheWay[entry.Name()] {
			if err := s.place(dir, entry.Name()); err != nil {
				return err
			}
		}
	}
	return nil
}

// place copies what kops or terraform may write to, and links the rest.
func (s standIn) place(dir, name string) error {
	path := filepath.Join(dir, name)
	written := dir == s.real.Out && (name == tffile.Name || name == "data") ||
		dir == s.real.Dir && (strings.HasPrefix(name, ".terraform") || strings.HasPrefix(name, "terraform.tfstate"))
	if written {
		return s.copyTree(path)
	}
	// Where case does not matter, as on macOS, a folder on the way may have been made under another spelling.
	if err := os.Symlink(path, filepath.Join(s.root, path)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (s standIn) copyTree(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	target := filepath.Join(s.root, path)
	switch {
	case err != nil:
		return err
	case s.isInstalledProvider(path):
		return os.Symlink(path, target)
	case info.Mode().IsRegular():
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, content, info.Mode().Perm()|0o600)
	case !info.IsDir():
		return nil
	}
	entries, err := os.ReadDir(path)
	if err == nil {
		err = os.Mkdir(target, 0o700)
	}
	for _, entry := range entries {
		if err == nil {
			err = s.copyTree(filepath.Join(path, entry.Name()))
		}
	}
	return err
}

// isInstalledProvider matches host/namespace/name/version/platform: hundreds of megabytes that terraform replaces
// whole or not at all, and that it accepts as a link.
func (s standIn) isInstalledProvider(path string) bool {
	rest, err := filepath.Rel(filepath.Join(s.real.Dir, ".terraform", "providers"), path)
	return err == nil && filepath.IsLocal(rest) && strings.Count(rest, string(filepath.Separator)) == 4 && !strings.HasSuffix(rest, ".lock")
}
