package inspect

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"k8s.io/kops/pkg/apis/nodeup"
)

// Rendered is a Config with the whole of each group's nodeupconfig, which may hold secrets.
type Rendered struct {
	Config
	Nodeup map[string]*nodeup.Config
}

// Fingerprint sums up the parts of a group's render.
func Fingerprint(parts ...[]byte) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(bytes.Join(parts, []byte{0})))
}
