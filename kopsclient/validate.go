package kopsclient

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Validate returns what kops finds wrong with the cluster. An error means that kops could not look.
func (c *Client) Validate(ctx context.Context) ([]model.Failure, error) {
	stdout, runErr := c.read(ctx, slices.Concat(c.on("validate", "cluster", "--output=json"), c.apiAccess())...)
	var result struct {
		Failures []model.Failure `json:"failures"`
	}
	// kops exits 1 both when the cluster is unhealthy and when it cannot tell; only the first prints a result.
	decodeErr := json.Unmarshal(stdout, &result)
	if runErr != nil && len(result.Failures) == 0 {
		return nil, runErr
	}
	if decodeErr != nil {
		return nil, fmt.Errorf("decoding the result of kops validate: %w", decodeErr)
	}
	return result.Failures, nil
}
