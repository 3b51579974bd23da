package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8syaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// manifest is one document of a --spec file.
type manifest struct {
	// place is its file, and its number if that has several.
	place string
	raw   []byte
	manifestHead
}

type manifestHead struct {
	metav1.TypeMeta
	Metadata struct {
		Name   string
		Labels struct {
			Cluster string `json:"kops.k8s.io/cluster"`
		}
	}
}

const maxManifestBytes = 16 << 20

const howToWriteManifests = "Give what `kops replace -f` takes, as `kops get all -o yaml` writes it."

// readManifests reads the Cluster and InstanceGroup documents of some files, of which "-" is stdin.
func readManifests(files []string, stdin io.Reader, cluster string) (manifests []manifest, skipped []string, err error) {
	places := map[string]string{}
	for _, file := range files {
		documents, err := readDocuments(file, stdin)
		if err != nil {
			return nil, nil, fault.New(fault.Usage, "--spec %s: %w", file, err).WithFix(howToWriteManifests)
		}
		for _, m := range documents {
			if err := m.checkIsOf(cluster); err != nil {
				return nil, nil, err
			}
			object := m.Kind + " " + m.Metadata.Name
			switch {
			case m.Kind == "SSHCredential":
				skipped = append(skipped, m.place+" is an SSHCredential, which is not previewed.")
			case places[object] != "":
				return nil, nil, fault.New(fault.Usage, "--spec: %s and %s are both the %s", places[object], m.place, object).WithFix("Keep one.")
			default:
				places[object], manifests = m.place, append(manifests, m)
			}
		}
	}
	if len(manifests) == 0 {
		return nil, nil, fault.New(fault.Usage, "--spec has no Cluster and no InstanceGroup").WithFix(howToWriteManifests)
	}
	return manifests, skipped, nil
}

func readDocuments(file string, stdin io.Reader) (documents []manifest, err error) {
	text, err := readText(file, stdin, maxManifestBytes)
	if err != nil {
		return nil, err
	}
	// YAML takes a lone CR for a line's end, and this reader would not see a separator after one.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	room := maxManifestBytes
	for reader := k8syaml.NewYAMLReader(bufio.NewReader(strings.NewReader(lines))); ; {
		m := manifest{place: fmt.Sprintf("%s (document %d)", file, len(documents)+1)}
		m.raw, err = reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var head *manifestHead
		if err == nil {
			room, err = takeRoom(room, m.raw)
		}
		if err == nil {
			err = k8syaml.Unmarshal(m.raw, &head)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
		// A document may hold only comments.
		if head != nil {
			m.manifestHead = *head
			documents = append(documents, m)
		}
	}
	switch len(documents) {
	// A failed export would otherwise pass for a spec with no change.
	case 0:
		return nil, errors.New("it is empty")
	case 1:
		documents[0].place = file
	}
	return documents, nil
}

// takeRoom comes before any decoding, ours or kops's, since aliases let a small file fill all memory.
func takeRoom(room int, raw []byte) (left int, err error) {
	var document yaml.Node
	if err := yaml.Unmarshal(raw, &document); err != nil {
		return 0, err
	}
	if left = room - expandedSize(&document, room); left < 0 {
		return 0, fmt.Errorf("with its aliases written out, the file is over %d MiB", maxManifestBytes>>20)
	}
	return left, nil
}

func (m manifest) checkIsOf(cluster string) error {
	owner := m.Metadata.Labels.Cluster
	switch {
	case m.Kind == "Cluster":
		owner = m.Metadata.Name
	case m.Kind != "InstanceGroup" && m.Kind != "SSHCredential":
		return fault.New(fault.Usage, "--spec: %s has the kind %.40q, and not Cluster or InstanceGroup", m.place, m.Kind).WithFix(howToWriteManifests)
	case owner == "":
		return fault.New(fault.Usage, "--spec: %s does not say which cluster it belongs to", m.place).WithFix("Give it the label kops.k8s.io/cluster: %s.", cluster)
	}
	if owner != cluster {
		return fault.New(fault.Usage, "--spec: %s belongs to the cluster %.80q, not to %s", m.place, owner, cluster).WithFix("Check --spec and --name.")
	}
	return nil
}

// preview has the connection read the cluster's spec as kops would store these manifests.
func (c *connection) preview(ctx context.Context, manifests []manifest) error {
	kops, err := c.kops(ctx, state.Options{})
	if err != nil {
		return err
	}
	var documents [][]byte
	for _, m := range manifests {
		documents = append(documents, bytes.TrimSpace(bytes.TrimPrefix(m.raw, []byte("---"))))
	}
	replaced, err := kops.Replaced(ctx, documents)
	if err != nil && ctx.Err() == nil && !fault.IsTransient(err) && fault.FixOf(err) == "" {
		return fault.New(fault.Usage, "--spec: %w", err).WithFix("Fix what kops names: `kops replace -f` would refuse it too.")
	}
	if err != nil {
		return err
	}
	c.store, c.service.Cluster, err = kopsclient.OpenStore(ctx, replaced, c.settings.cluster, c.openBucket)
	return err
}
