package tfrunner

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// leaveOut takes a new group out of kops's file: its launch template, its Auto Scaling group with that one's hooks, its
// nodeupconfig, and its place in the lists of groups.
func leaveOut(code *hclwrite.File, h Held) {
	blocks, group := code.Body().Blocks(), resourceNamed(code, "aws_autoscaling_group", h.template)
	labels := blocks[slices.IndexFunc(blocks, func(block *hclwrite.Block) bool { return block.Body() == group })].Labels()
	reference := strings.Join(labels, ".") + ".id"
	for _, block := range blocks {
		body := block.Body()
		switch {
		case block.Type() != "resource":
			dropFromLists(body, reference)
		case isMachines(block) && sourceOf(body, "name") == strconv.Quote(h.template),
			sourceOf(body, "autoscaling_group_name") == reference,
			strings.HasSuffix(sourceOf(body, "key"), "/"+h.key+`"`):
			code.Body().RemoveBlock(block)
		}
	}
}

// isMachines tells a group's own resources from an IAM role or a security group, which may have the same name.
func isMachines(block *hclwrite.Block) bool {
	return slices.Contains([]string{"aws_launch_template", "aws_autoscaling_group"}, block.Labels()[0])
}

// sourceOf is an attribute's expression as it is written, or "".
func sourceOf(body *hclwrite.Body, name string) string {
	if attribute := body.GetAttribute(name); attribute != nil {
		return strings.TrimSpace(string(attribute.Expr().BuildTokens(nil).Bytes()))
	}
	return ""
}

func dropFromLists(body *hclwrite.Body, reference string) {
	for name := range body.Attributes() {
		items := strings.Split(strings.Trim(sourceOf(body, name), "[]"), ", ")
		if !slices.Contains(items, reference) {
			continue
		}
		var kept []hclwrite.Tokens
		for _, item := range model.Where(items, func(item string) bool { return item != reference }) {
			traversal, _ := hclsyntax.ParseTraversalAbs([]byte(item), "", hcl.InitialPos)
			kept = append(kept, hclwrite.TokensForTraversal(traversal))
		}
		body.SetAttributeRaw(name, hclwrite.TokensForTuple(kept))
	}
}
