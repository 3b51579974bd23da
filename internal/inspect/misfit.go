package inspect

import "strings"

// Harm is what an older API server would do to an object.
type Harm string

// The harms.
const (
	// Invalid objects run on, and cannot be updated or made again.
	Invalid Harm = "refuse"
	Changed Harm = "change"
	Hidden  Harm = "hide"
)

// Misfit is an object that an older API server would not serve as it is.
type Misfit struct {
	// Object is its kind, namespace and name.
	Object string
	// Subject stays the same while the pods of a workload come and go.
	Subject string
	Harm    Harm
	Fields  []string
}

func (m Misfit) String() string {
	if len(m.Fields) == 0 {
		return string(m.Harm) + " " + m.Object
	}
	return string(m.Harm) + " " + m.Object + " (" + strings.Join(m.Fields, ", ") + ")"
}
