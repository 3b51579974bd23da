package checks

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
)

// quotaCodes has EC2's vCPU quotas for the families that begin alike, on demand and as spot.
var quotaCodes = []struct {
	families       *regexp.Regexp
	onDemand, spot string
}{
	{regexp.MustCompile(`^([acdhimrtz]|i[ms])\d`), "L-1216C47A", "L-34B43A08"},
	{regexp.MustCompile(`^(g|gr|vt)\d`), "L-DB2E81BA", "L-3819A6DF"},
	{regexp.MustCompile(`^p\d`), "L-417A185B", "L-7212CCBC"},
	{regexp.MustCompile(`^x\d`), "L-7295265B", "L-E3A00192"},
	{regexp.MustCompile(`^f\d`), "L-74FC7D96", "L-88CF9481"},
	{regexp.MustCompile(`^inf\d`), "L-1945791B", "L-B5D1601B"},
	{regexp.MustCompile(`^trn\d`), "L-2C3B7624", "L-6B0D517C"},
	{regexp.MustCompile(`^dl\d`), "L-6E869C2A", "L-85EED4F7"},
}

// quotaOf is "" for a family that is not in the table.
func quotaOf(purchase inspect.Purchase) string {
	for _, codes := range quotaCodes {
		if codes.families.MatchString(purchase.Type) {
			return map[bool]string{false: codes.onDemand, true: codes.spot}[purchase.Spot]
		}
	}
	return ""
}

// purchases lists the ways in which the group may buy an instance.
func (l launch) purchases() (ways []inspect.Purchase) {
	mixed := ptr.Deref(l.spec.MixedInstancesPolicy, v1alpha2.MixedInstancesPolicySpec{})
	onDemandShare := ptr.Deref(mixed.OnDemandAboveBase, 100)
	if l.spec.MaxPrice != nil && l.spec.MixedInstancesPolicy == nil {
		onDemandShare = 0
	}
	for _, instanceType := range l.types {
		if onDemandShare < 100 {
			ways = append(ways, inspect.Purchase{Type: instanceType, Spot: true})
		}
		if onDemandShare > 0 || ptr.Deref(mixed.OnDemandBase, 0) > 0 {
			ways = append(ways, inspect.Purchase{Type: instanceType})
		}
	}
	return ways
}

// quotaUsage is what one more instance asks of a quota.
type quotaUsage struct {
	code               string
	vcpus, used, limit int
}

func (d quotaUsage) fits() bool { return d.vcpus <= 0 || d.used+d.vcpus <= d.limit }

func (d quotaUsage) raise(facts Facts, by int) string {
	return facts.aws("service-quotas request-service-quota-increase", "--service-code ec2 --quota-code", d.code, "--desired-value", strconv.Itoa(d.used+by))
}

func quotaUsageOf(facts Facts, purchase inspect.Purchase) (d quotaUsage, err error) {
	d.code = quotaOf(purchase)
	if d.code == "" {
		return d, nil
	}
	running, errRunning := facts.RunningInstances()
	limit, errLimit := facts.Quota(d.code)
	vcpus, errVCPUs := facts.VCPUs(purchase.Type)
	if err := cmp.Or(errLimit, errRunning, errVCPUs); err != nil {
		return d, err
	}
	d.limit, d.vcpus = limit, vcpus
	for other, count := range running {
		if quotaOf(other) == d.code {
			each, err := facts.VCPUs(other.Type)
			if err != nil {
				return d, err
			}
			d.used += count * each
		}
	}
	return d, nil
}

// firstQuotaUsage is that of the group's first purchase that fits, or else of its last.
func firstQuotaUsage(facts Facts, l launch, surging bool) (d quotaUsage, err error) {
	for _, purchase := range l.purchases() {
		if d, err = quotaUsageOf(facts, purchase); err != nil {
			return d, err
		}
		// Without a surge, the old instance has given its share back.
		if old := (inspect.Purchase{Type: cmp.Or(l.Template.InstanceType, purchase.Type), Spot: purchase.Spot}); !surging && d.code != "" && quotaOf(old) == d.code {
			freed, err := facts.VCPUs(old.Type)
			if err != nil {
				return d, err
			}
			d.vcpus -= freed
		}
		if d.fits() {
			break
		}
	}
	return d, nil
}

func vcpuQuota(facts Facts) (Finding, error) {
	all, err := launches(facts)
	if err != nil {
		return Finding{}, err
	}
	// kops keeps to each group's own settings, as auto does.
	parallel, _ := model.ParseParallel(facts.Options.Parallel)
	var wrong problems
	surges, workers := map[string][]quotaUsage{}, 0
	for _, l := range all {
		limits, _ := roller.LimitsFor(l.GroupView, false, parallel)
		d, err := firstQuotaUsage(facts, l, limits.Surge > 0)
		if err != nil {
			return Finding{}, err
		}
		if !d.fits() {
			wrong.add(Fail, "Raise it with `"+d.raise(facts, d.vcpus)+"`.",
				"the group %s cannot launch a replacement: that takes %d more vCPUs of the quota %s, and %d of its %d are in use", l.Name, d.vcpus, d.code, d.used, d.limit)
		} else if l.Role == model.Worker && d.code != "" {
			workers += len(l.Members())
			surges[d.code] = append(surges[d.code], slices.Repeat([]quotaUsage{d}, min(limits.Surge, len(l.Instances)))...)
		}
	}
	for _, code := range inspect.SortedKeys(surges) {
		largest := slices.SortedFunc(slices.Values(surges[code]), func(a, b quotaUsage) int { return b.vcpus - a.vcpus })
		together := 0
		for _, d := range largest[:min(len(largest), parallel.Of(workers))] {
			together += d.vcpus
		}
		if len(largest) > 0 && largest[0].used+together > largest[0].limit {
			wrong.add(Warn, "Use a lower --parallel, or raise it with `"+largest[0].raise(facts, together)+"`.",
				"the surge takes up to %d vCPUs of the quota %s, which has %d free, so the roll would be slower", together, code, largest[0].limit-largest[0].used)
		}
	}
	return wrong.or("the vCPU quotas have room for the surge"), nil
}
