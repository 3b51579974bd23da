package tfrunner

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Held is one file that workers boot from, as it is in AWS today.
type Held struct {
	// file is its name in the data folder. It is the S3 object at key, or the user data of template.
	file     string
	key      string
	template string
	live     []byte
	// channel is set for an addon. It is the file that lists the hash of each addon.
	channel  string
	liveHash string
}

// HoldGroup holds a worker group's nodeupconfig, and the user data that carries its hash.
func HoldGroup(group model.GroupView) []Held {
	config := Held{file: objectFile("nodeupconfig-" + group.Name), key: group.Key("nodeupconfig.yaml"), live: group.Config.Raw}
	userData := Held{file: "aws_launch_template_" + group.ASG + "_user_data", template: group.ASG, live: group.Template.UserData}
	if group.Template.Revision == "" {
		userData = Held{file: objectFile("nodeupscript-" + group.Name), key: group.Key("nodeupscript.sh"), live: group.Template.UserData}
	}
	return []Held{config, userData}
}

// HoldAddon holds an addon, given as it is published.
func HoldAddon(cluster string, addon model.Addon, manifest []byte) Held {
	return Held{
		file: objectFile(cluster + "-addons-" + addon.Name + "-" + addon.ID), key: addon.Key(), live: manifest,
		channel: objectFile(cluster + "-addons-bootstrap"), liveHash: addon.Hash,
	}
}

func objectFile(name string) string { return "aws_s3_object_" + name + "_content" }

// HoldBack puts what is live in place of what kops has just rendered. A plain apply then leaves the workers as they are.
func (l Layout) HoldBack(held []Held) error {
	for _, h := range held {
		var renderedHash []byte
		err := l.rewrite(h.file, func(rendered []byte) ([]byte, bool) {
			renderedHash = fmt.Appendf(nil, "%x", sha256.Sum256(bytes.TrimSpace(rendered)))
			return h.live, true
		})
		if err == nil && h.channel != "" {
			// Left with the new hash, the cluster would take the addon for applied, and skip it in the second phase.
			err = l.rewrite(h.channel, func(channel []byte) ([]byte, bool) {
				return bytes.Replace(channel, renderedHash, []byte(h.liveHash), 1), bytes.Contains(channel, renderedHash)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l Layout) rewrite(file string, change func(rendered []byte) (content []byte, understood bool)) error {
	path := filepath.Join(l.Out, "data", file)
	rendered, err := os.ReadFile(path)
	if err == nil {
		if content, understood := change(rendered); understood {
			return os.WriteFile(path, content, 0o644)
		}
	}
	return fault.New(fault.Blocked, "the workers cannot be held back, because kops did not render %s as expected", path).
		WithFix("Do not apply these files. This release does not know the layout of this kops version: look for a newer one.")
}
