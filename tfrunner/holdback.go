package tfrunner

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/tffile"
)

// Held is one file that nodes boot from, as it is in AWS today, or as it was before a run that is being undone.
type Held struct {
	// file is its name in the data folder. It is the S3 object at key, or the user data of template.
	file     string
	key      string
	template string
	live     []byte
	// restores is set if AWS has yet to get it, and image then for a launch template.
	restores bool
	image    string
	// version, if it is set, is that of the launch template which the group is to name instead of the latest.
	version string
	// types, if set, are the instance types that a mixed group goes back to.
	types []string
	// nodeTags, if set, are those that the group goes back to.
	nodeTags model.NodeTags
	// isAbsent is set for a group that has yet to be created. Holding it back is leaving it out.
	isAbsent bool
	// channel is set for an addon. It is the file that lists the hash of each addon.
	channel  string
	liveHash string
}

// HoldGroup holds a group's nodeupconfig, and the user data that carries its hash. If its goal is an earlier pair, that is held.
func HoldGroup(group model.GroupView) []Held {
	boot, restores := ptr.Deref(group.Goal.Restore, group.Boot()), group.Goal.Restore != nil
	config := Held{file: objectFile("nodeupconfig-" + group.Name), key: group.Key("nodeupconfig.yaml"), live: boot.Config, restores: restores}
	userData := Held{file: "aws_launch_template_" + group.ASG + "_user_data", template: group.ASG, live: boot.UserData, restores: restores, image: boot.Image}
	if restores && boot.Digest != "" {
		userData.version, userData.types, userData.nodeTags = model.VersionOf(boot.Revision), boot.Overrides, boot.NodeTags
	}
	if group.Template.Revision == "" {
		userData = Held{file: objectFile("nodeupscript-" + group.Name), key: group.Key("nodeupscript.sh"), live: boot.UserData, restores: restores}
	}
	return []Held{config, userData}
}

// HoldNewGroup keeps a group from being created.
func HoldNewGroup(group model.Group) Held {
	return Held{isAbsent: true, template: group.ASG, key: group.Key("nodeupconfig.yaml")}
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
	for _, h := range model.Where(held, func(h Held) bool { return !h.isAbsent }) {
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
	return l.holdTemplates(held)
}

// holdTemplates has terraform leave the held groups' launch templates and Auto Scaling groups alone, their images included.
// A group that is restored names its earlier version instead, or where that cannot be, gets its earlier image.
func (l Layout) holdTemplates(held []Held) error {
	templates := model.Where(held, func(h Held) bool { return h.template != "" })
	if len(templates) == 0 {
		return nil
	}
	path := filepath.Join(l.Out, tffile.Name)
	rendered, err := tffile.Source(l.Out)
	if err != nil {
		return err
	}
	code, diagnostics := hclwrite.ParseConfig(rendered, path, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return unknownLayout(path)
	}
	for _, h := range templates {
		switch template := resourceNamed(code, "aws_launch_template", h.template); {
		case template == nil:
			return unknownLayout(path)
		case h.isAbsent:
			if resourceNamed(code, "aws_autoscaling_group", h.template) == nil {
				return unknownLayout(path)
			}
			leaveOut(code, h)
		case h.version != "":
			ignoreAll(template)
			group := resourceNamed(code, "aws_autoscaling_group", h.template)
			if !pin(group, h.version) {
				return unknownLayout(path)
			}
			setInstanceTypes(group, h.types)
			setNodeTags(group, h.nodeTags)
		case h.restores:
			template.SetAttributeValue("image_id", cty.StringVal(h.image))
		default:
			ignoreAll(template)
			// A group of Karpenter's has none.
			if group := resourceNamed(code, "aws_autoscaling_group", h.template); group != nil {
				ignoreAll(group)
			}
		}
	}
	return os.WriteFile(path, code.Bytes(), 0o644)
}

// resourceNamed finds a resource by its name in AWS, or returns nil.
func resourceNamed(code *hclwrite.File, resourceType, name string) *hclwrite.Body {
	for _, block := range code.Body().Blocks() {
		if block.Type() == "resource" && slices.Contains(block.Labels(), resourceType) && sourceOf(block.Body(), "name") == strconv.Quote(name) {
			return block.Body()
		}
	}
	return nil
}

// pin sets the launch template's version in a group, plain or mixed, and reports whether it has found one.
func pin(body *hclwrite.Body, version string) bool {
	if body == nil {
		return false
	}
	if body.GetAttribute("version") != nil {
		body.SetAttributeValue("version", cty.StringVal(version))
		return true
	}
	return slices.ContainsFunc(body.Blocks(), func(block *hclwrite.Block) bool { return pin(block.Body(), version) })
}

// setInstanceTypes leaves a group alone that is not mixed.
func setInstanceTypes(group *hclwrite.Body, types []string) {
	policy := group.FirstMatchingBlock("mixed_instances_policy", nil)
	if policy == nil || len(types) == 0 {
		return
	}
	template := policy.Body().FirstMatchingBlock("launch_template", nil).Body()
	for _, block := range template.Blocks() {
		if block.Type() == "override" {
			template.RemoveBlock(block)
		}
	}
	for _, instanceType := range types {
		template.AppendNewBlock("override", nil).Body().SetAttributeValue("instance_type", cty.StringVal(instanceType))
	}
}

func setNodeTags(group *hclwrite.Body, tags model.NodeTags) {
	if tags == nil {
		return
	}
	for _, block := range group.Blocks() {
		if block.Type() == "tag" && model.IsNodeTag(sourceOf(block.Body(), "key")) {
			group.RemoveBlock(block)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		tag := group.AppendNewBlock("tag", nil).Body()
		tag.SetAttributeValue("key", cty.StringVal(key))
		tag.SetAttributeValue("propagate_at_launch", cty.True)
		tag.SetAttributeValue("value", cty.StringVal(tags[key]))
	}
}

func ignoreAll(resource *hclwrite.Body) {
	lifecycle := resource.FirstMatchingBlock("lifecycle", nil)
	if lifecycle == nil {
		lifecycle = resource.AppendNewBlock("lifecycle", nil)
	}
	lifecycle.Body().SetAttributeRaw("ignore_changes", hclwrite.TokensForIdentifier("all"))
}

func (l Layout) rewrite(file string, change func(rendered []byte) (content []byte, understood bool)) error {
	path := filepath.Join(l.Out, "data", file)
	rendered, err := os.ReadFile(path)
	if err == nil {
		if content, understood := change(rendered); understood {
			return os.WriteFile(path, content, 0o644)
		}
	}
	return unknownLayout(path)
}

func unknownLayout(path string) error {
	return fault.New(fault.Blocked, "the workers cannot be held back, because kops did not render %s as expected", path).
		WithFix("Do not apply these files. This release does not know the layout of this kops version: look for a newer one.")
}
