package inspect

import "k8s.io/kops/pkg/apis/nodeup"

// Rendered is a Config with the whole of each group's nodeupconfig, which may hold secrets.
type Rendered struct {
	Config
	Nodeup map[string]*nodeup.Config
}
