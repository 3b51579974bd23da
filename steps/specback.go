package steps

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// specBack edits the spec for a control plane that goes back.
type specBack struct{ hop }

func (h specBack) step() step {
	return step{idSetVersion, "set the spec back, and keep etcd as it is", h.versionIsSet, h.setBack}
}

func (h specBack) setBack(ctx context.Context, s *orchestrator.Session) error {
	cluster, err := h.publisher().Expect(ctx, s, publish.Nothing)
	if err != nil {
		return err
	}
	facts := h.Facts(ctx)
	facts.Hops, facts.Cluster.Version, facts.Cluster.Spec = h.Hops, cluster.Version, cluster.Spec
	edits, err := facts.SpecEdits()
	if err != nil {
		return err
	}
	if err := h.recordPins(s, model.Where(edits, model.SpecEdit.PinsEtcd)); err != nil {
		return err
	}
	return h.edit(ctx, s, edits)
}

func (h specBack) recordPins(s *orchestrator.Session, pins []model.SpecEdit) error {
	if len(pins) == 0 {
		return nil
	}
	return s.Record(func(run *state.Run) {
		run.EtcdPin = state.EtcdPin{Until: run.From, Versions: map[string]string{}}
		for _, pin := range pins {
			var version string
			_ = json.Unmarshal(pin.Value, &version) // We have just encoded it.
			run.EtcdPin.Versions[pin.Path[1]] = version
		}
	})
}

func (h specBack) edit(ctx context.Context, s *orchestrator.Session, edits []model.SpecEdit) error {
	if len(edits) == 0 {
		return nil
	}
	cluster, err := h.publisher().Expect(ctx, s, publish.AllOfSpec)
	if err != nil {
		return err
	}
	err = s.ChangeWhole(ctx, "Setting "+FieldsOf(edits), smallChangeTimeout, func(ctx context.Context) error { return h.Kops.EditSpec(ctx, cluster.Spec, edits) })
	if err != nil {
		return err
	}
	_, err = h.publisher().Expect(ctx, s, publish.Nothing)
	return err
}

// FieldsOf names what some edits change. It has no values, which may be secret.
func FieldsOf(edits []model.SpecEdit) string {
	var names []string
	for _, edit := range edits {
		name := edit.Field()
		if edit.Group != "" {
			name += " of " + edit.Group
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

// LiftsEtcdPin reports whether a run that ends at version has no more need of the pin that a rollback has set.
func LiftsEtcdPin(pin state.EtcdPin, version model.Version) bool {
	until, err := model.ParseVersion(pin.Until)
	return err == nil && version.Minor >= until.Minor
}

// liftEtcdPin comes at the very end. Until then an abort could take the spec to a version whose etcd is older.
func (h specBack) liftEtcdPin(ctx context.Context, s *orchestrator.Session) error {
	pin := s.Run().EtcdPin
	if h.program().publishing.OnlyRestores || !LiftsEtcdPin(pin, h.Version) {
		return nil
	}
	spec, err := h.Inspector.Kops.Spec(ctx)
	if err != nil {
		return err
	}
	var edits []model.SpecEdit
	for _, name := range slices.Sorted(maps.Keys(pin.Versions)) {
		// Any other value is the user's own.
		if spec.EtcdVersion(name) == pin.Versions[name] {
			edits = append(edits, model.SpecEdit{Path: model.EtcdVersionPath(name)})
		}
	}
	if err := h.edit(ctx, s, edits); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.EtcdPin = state.EtcdPin{} })
}

// addonsStep is for a mode in which kops does not render everything along with the control plane's configuration.
func (h specBack) addonsStep() step {
	run := func(ctx context.Context, s *orchestrator.Session) error { return h.publisher().UpdateAddons(ctx, s) }
	return step{idUpdateAddons, "publish kops's addons for " + h.id(), always, run}.onlyIf(!h.Publishing().RendersFiles)
}

// remarks say what a later `kops update` would do.
func (h specBack) remarks(ctx context.Context, run *state.Run) ([]string, error) {
	remarks := []string{"The spec is set back. If you keep it in git, copy it from `kops get all --output yaml`, or the next `kops replace` undoes that."}
	if len(run.EtcdPin.Versions) > 0 {
		remarks = append(remarks, "etcd stays at its new version, and is pinned in spec.etcdClusters. Keep that pin: the next upgrade to "+run.EtcdPin.Until+" removes it.")
	}
	if h.Publishing().RendersFiles {
		remarks = append(remarks, "Commit kubernetes.tf and data/ as they are now. They have terraform ignore changes to the launch templates, until the next render.")
	}
	applied, err := h.Store.AppliedVersion(ctx)
	if err != nil {
		return nil, err
	}
	if applied != h.Version {
		remarks = append(remarks, "kops's addons stay as they were published for "+applied.String()+", since an update now would change more than those.")
	}
	return append(remarks, h.leftToRevert(ctx)...), ctx.Err()
}
