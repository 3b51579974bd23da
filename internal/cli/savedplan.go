package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// savedPlanFormat goes up when an earlier release would misread a file.
const savedPlanFormat = 1

// savedPlanFile is what `plan --out` writes.
type savedPlanFile struct {
	Format int `json:"kopsSafeUpgradePlan"`
	// ID is a digest of Saved, by which damage shows, and by which a run knows its plan. It is no signature.
	ID    string          `json:"id"`
	Saved json.RawMessage `json:"saved"`
}

// idOf is the same however the JSON is laid out.
func idOf(document []byte) (string, error) {
	var tree any
	if err := json.Unmarshal(document, &tree); err != nil {
		return "", err
	}
	canonical, err := json.Marshal(tree)
	return fmt.Sprintf("%.12x", sha256.Sum256(canonical)), err
}

func (in *invocation) savePlan(plan *upgrade.Plan) error {
	saved, err := plan.Saved()
	if err != nil {
		return err
	}
	file := savedPlanFile{Format: savedPlanFormat, Saved: []byte(in.redact(indentedJSON(saved)))}
	if file.ID, err = idOf(file.Saved); err == nil {
		err = replaceFile(in.settings.out, indentedJSON(file))
	}
	if err != nil {
		return fault.New(fault.Usage, "the plan cannot be saved: %w", err).WithFix("Give --out a file that you can write.")
	}
	in.log.Info(fmt.Sprintf("The plan %s is saved. To run it: %s apply %s", file.ID, program, model.ShellQuote(in.settings.out)))
	return nil
}

func readSavedPlan(name string, stdin io.Reader) (saved upgrade.SavedPlan, err error) {
	const (
		maxBytes = 64 << 20
		fix      = "Make it again with `" + program + " plan --out FILE`."
	)
	raw, err := readText(name, stdin, maxBytes)
	if err != nil {
		return saved, fault.New(fault.Usage, "the plan cannot be read: %w", err).WithFix(fix)
	}
	var file savedPlanFile
	err = json.Unmarshal(raw, &file)
	switch id, _ := idOf(file.Saved); {
	case file.Format > savedPlanFormat:
		return saved, fault.New(fault.Usage, "%s is a plan of a newer release, in format %d", name, file.Format).WithFix("Apply it with the release that made it, or a later one.")
	case !bytes.Contains(raw, []byte(`"kopsSafeUpgradePlan"`)):
		return saved, fault.New(fault.Usage, "%s is not a plan that %s has saved", name, program).WithFix(fix)
	case err != nil, id != file.ID, json.Unmarshal(file.Saved, &saved) != nil, len(saved.Plan.Hops) == 0:
		return saved, fault.New(fault.Usage, "%s is damaged, or has been edited", name).WithFix(fix)
	}
	saved.ID = file.ID
	return saved, nil
}

var consentFlag = regexp.MustCompile(`--(skip-check|allow-change|retry|accept-changes|skip-group)`)

func runApply(ctx context.Context, in *invocation) error {
	// Variables and keys may serve plan too, so those are compared with the plan.
	for _, f := range flagSpecs {
		if in.isTyped(f.name) && !slices.Contains(f.commands, cmdApply) && f.name != "yes" {
			return fault.New(fault.Usage, "apply takes no --%s, since it does what its file says", f.name).
				WithFix("Give that flag to `%s plan --out FILE`; or, if the run has begun, to `%[1]s resume`.", program)
		}
	}
	saved, err := readSavedPlan(in.flags.Args().First(), in.streams.In)
	if err != nil {
		return err
	}
	// The file approves nothing that others change meanwhile.
	in.settings.request.AcceptChanges = false
	return runWith(ctx, in, in.settings.request, func(s upgrade.Service, ctx context.Context, request upgrade.Request) (upgrade.Outcome, error) {
		outcome, err := s.Apply(ctx, saved, request)
		if fix := fault.FixOf(err); consentFlag.MatchString(fix) {
			err = fault.New(fault.KindOf(err), "%w", err).WithFix("%s (apply takes no such flag: make a new plan or, if the run has begun, give it to `%s resume`.)", fix, program)
		}
		return outcome, err
	})
}
