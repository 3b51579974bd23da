package upgrade_test

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
)

// A matrix has thousands of cases, of which a plain `go test` runs a sample. `make test-all` finds each matrix by the
// beginning of its test's name.
const matrixPrefix = "TestMatrix"

var all = flag.Bool("all", false, "run every case of each matrix, and not a sample")

// trial is one case of a matrix.
type trial struct {
	name string
	run  func(*testing.T)
}

// notForAShell matches what -run or a shell would take for syntax.
var notForAShell = regexp.MustCompile(`[^\w.]+`)

// sample runs size of the trials as parallel subtests. They are chosen by the hashes of their names, so the sample is
// the same each time, and barely moves when the matrix grows.
func sample(t *testing.T, size int, trials []trial) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), matrixPrefix) {
		t.Fatalf("`make test-all` would miss this test, since its name does not begin with %s", matrixPrefix)
	}
	if !*all && !isReplay(t) {
		rank := func(c trial) []byte { return new(sha256.Sum256([]byte(t.Name() + c.name)))[:] }
		trials = slices.SortedFunc(slices.Values(trials), func(a, b trial) int { return bytes.Compare(rank(a), rank(b)) })
		trials = trials[:min(size, len(trials))]
	}
	for _, c := range trials {
		t.Run(notForAShell.ReplaceAllString(c.name, "-"), func(t *testing.T) {
			t.Parallel()
			c.run(t)
		})
	}
}

// isReplay reports whether -run names subtests of t, which must run even if the sample leaves them out.
func isReplay(t *testing.T) bool {
	return strings.Count(flag.Lookup("test.run").Value.String(), "/") > strings.Count(t.Name(), "/")
}

// sampleSeeds is sample for a test that takes each seed below count.
func sampleSeeds(t *testing.T, size int, count uint64, test func(t *testing.T, seed uint64)) {
	t.Helper()
	var trials []trial
	for seed := range count {
		trials = append(trials, trial{fmt.Sprintf("seed %04d", seed), func(t *testing.T) { test(t, seed) }})
	}
	sample(t, size, trials)
}

// sampleEffects is sample for a test that takes each trouble at each effect.
func sampleEffects[T any](t *testing.T, size int, effects []sim.Effect, troubles []T, test func(*testing.T, sim.Effect, T)) {
	t.Helper()
	var atJournal, atOthers []trial
	for _, effect := range effects {
		for _, trouble := range troubles {
			c := trial{fmt.Sprintf("%v at %s %03d", trouble, effect.Name, effect.N), func(t *testing.T) { test(t, effect, trouble) }}
			if effect.Name == sim.JournalWrite {
				atJournal = append(atJournal, c)
			} else {
				atOthers = append(atOthers, c)
			}
		}
	}
	// Most effects are journal writes, and the others are where the danger is.
	sample(t, size/4, atJournal)
	sample(t, size-size/4, atOthers)
}
