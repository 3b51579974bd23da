package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	// A container may have no zones of its own.
	_ "time/tzdata"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// justPassed keeps a job that starts late, at 04:05 with --until 04:00, from running on until the next night.
const justPassed = 2 * time.Hour

var (
	clockTime = regexp.MustCompile(`^(\d{1,2}:\d\d(?::\d\d)?) *(.*)$`)
	errNoTime = errors.New("it is neither a duration nor a time")
)

func (r *reader) until() time.Time {
	given := r.text("until")
	if given == "" || !r.uses("until") {
		return time.Time{}
	}
	until, err := parseUntil(given, time.Now())
	if err != nil {
		r.fail("until", fault.New(fault.Usage, "--until %.60q: %w", given, err).
			WithFix("Write a duration such as 2h; a 24-hour time such as 04:00, '04:00 UTC' or '04:00 Europe/Berlin'; or a date such as 2027-03-14T04:00:00Z."))
	}
	return until
}

func parseUntil(text string, now time.Time) (time.Time, error) {
	until, err := time.Parse(time.RFC3339, text)
	if duration, errDuration := time.ParseDuration(text); errDuration == nil {
		until, err = now.Add(duration).Round(time.Second), nil
	} else if parts := clockTime.FindStringSubmatch(text); parts != nil {
		until, err = nextClockTime(parts[1], parts[2], now)
	} else if err != nil {
		err = errNoTime
	}
	if err == nil && !until.After(now) {
		err = fmt.Errorf("that was %s, which has passed", until.Format(time.RFC3339))
	}
	return until, err
}

// nextClockTime returns a time in the past if the clock has only just shown it.
func nextClockTime(clock, zone string, now time.Time) (time.Time, error) {
	if strings.Count(clock, ":") == 1 {
		clock += ":00"
	}
	parsed, err := time.Parse(time.TimeOnly, clock)
	if err != nil {
		return time.Time{}, errNoTime
	}
	location, err := parseZone(zone, now.Location())
	if err != nil {
		return time.Time{}, err
	}
	earliest := now.Add(-justPassed).In(location)
	on := func(day int) time.Time {
		return time.Date(earliest.Year(), earliest.Month(), day, parsed.Hour(), parsed.Minute(), parsed.Second(), 0, location)
	}
	if on(earliest.Day()).After(earliest) {
		return on(earliest.Day()), nil
	}
	return on(earliest.Day() + 1), nil
}

func parseZone(zone string, local *time.Location) (*time.Location, error) {
	if zone == "" || zone == "Local" {
		return local, checkIsLoaded(local)
	}
	for _, layout := range []string{"Z07:00", "Z0700", "Z07"} {
		if parsed, err := time.ParseInLocation(layout, zone, time.UTC); err == nil {
			return parsed.Location(), nil
		}
	}
	if strings.EqualFold(zone, "UTC") {
		return time.UTC, nil
	}
	location, err := time.LoadLocation(zone)
	if err != nil {
		return nil, fmt.Errorf("there is no time zone %.40q", zone)
	}
	return location, nil
}

// checkIsLoaded refuses the UTC that Go silently falls back to when TZ is a rule, such as JST-9, or is misspelled.
func checkIsLoaded(local *time.Location) error {
	named := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if local.String() != "UTC" || slices.Contains([]string{"", "UTC", "UTC0"}, named) {
		return nil
	}
	return fmt.Errorf("it names no zone, and TZ is %.40q, which is not a zone's name such as Asia/Tokyo", named)
}

func describeUntil(until time.Time) string {
	return fmt.Sprintf("--until means %s, which is in %s.", until.Format("Mon 2006-01-02 15:04:05 MST (-07:00)"), time.Until(until).Round(time.Second))
}
