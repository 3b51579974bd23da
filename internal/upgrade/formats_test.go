package upgrade_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

type jsonObject map[string]json.RawMessage

// keepFieldsOf drops from an object the fields that another lacks, also within those that are named.
func keepFieldsOf(t *testing.T, whole, shape []byte, within ...string) []byte {
	var object, known jsonObject
	require.NoError(t, json.Unmarshal(whole, &object))
	require.NoError(t, json.Unmarshal(shape, &known))
	maps.DeleteFunc(object, func(name string, _ json.RawMessage) bool { return known[name] == nil })
	for _, name := range within {
		if object[name] != nil {
			object[name] = keepFieldsOf(t, object[name], known[name], within...)
		}
	}
	kept, err := json.Marshal(object)
	require.NoError(t, err)
	return kept
}

// storeAs leaves in the bucket only what a release of that format would have stored. Its fixture has each of its fields.
func (b *bench) storeAs(format int) {
	fixture, err := os.ReadFile(fmt.Sprintf("../../state/testdata/journal-v%d.json", format))
	require.NoError(b, err)
	b.world.AwaitJournal()
	b.world.Do(func() {
		for key, body := range b.world.Objects() {
			switch name := path.Base(key); {
			case key == sim.JournalKey:
				body = keepFieldsOf(b.T, body, fixture, "run", "options", "expected", "progress", "restore", "swap", "baseline")
				require.Contains(b, string(body), `"formatVersion":3`)
				b.world.PutObject(key, []byte(strings.Replace(string(body), `"formatVersion":3`, fmt.Sprint(`"formatVersion":`, format), 1)))
			case strings.HasPrefix(name, "nodeupconfig-"), name == "boots.json" && format == 1:
				b.world.DeleteObject(key)
			case name == "boots.json":
				body = keepFieldsOf(b.T, body, []byte(`{"kops": 0, "groups": 0, "untriedAddons": 0}`))
				b.world.PutObject(key, regexp.MustCompile(`,"digest":"[^"]*"`).ReplaceAll(body, nil))
			}
		}
	})
}

func TestMatrixOfReleasedFormats(t *testing.T) {
	t.Parallel()
	for _, mode := range []state.Mode{state.Direct, state.Terraform} {
		cuts := map[string]func(*bench){}
		simulate(t, mode, small, func(b *bench) {
			plan, err := b.plan()
			require.NoError(b, err)
			for _, step := range plan.Steps[:len(plan.Steps)-1] {
				cuts["after "+step.ID] = func(b *bench) { b.stopAfter(step.ID) }
			}
		})
		for _, effect := range []string{"terminate", "detach", "cordon"} {
			cuts["killed at "+effect] = func(b *bench) {
				b.at(effect, 1, sim.CrashAfter)
				require.Error(b, b.upgrade())
			}
		}
		for name, cut := range cuts {
			for _, format := range []int{1, 2} {
				t.Run(fmt.Sprint(mode, "/format ", format, "/", name), func(t *testing.T) {
					t.Parallel()
					simulate(t, mode, small, func(b *bench) { finishInFormat(b, format, cut) })
				})
			}
		}
	}
}

func finishInFormat(b *bench, format int, cut func(*bench)) {
	before := b.group("nodes-a").Config.String()
	cut(b)
	b.storeAs(format)

	b.finish(0)

	b.requireUpgraded("1.31.9")
	if format == 2 {
		b.finishCommand(state.KindRollback)
		b.requireWorkersAt(before, "nodes-a")
	}
}
