package kube

import (
	"context"
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// AppliedAddons lists the addons that kops's addon manager has applied and found healthy.
func (c *Client) AppliedAddons(ctx context.Context) ([]model.Addon, error) {
	var addons []model.Addon
	err := c.do(ctx, "reading the addon annotations", func(api *connection) error {
		namespace, err := api.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for key, value := range namespace.Annotations {
			var applied struct {
				ID           string `json:"id"`
				ManifestHash string `json:"manifestHash"`
			}
			if name, isAddon := strings.CutPrefix(key, "addons.k8s.io/"); isAddon && json.Unmarshal([]byte(value), &applied) == nil {
				addons = append(addons, model.Addon{Name: name, ID: applied.ID, Hash: applied.ManifestHash})
			}
		}
		return nil
	})
	return addons, err
}
