package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUntil(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	// The clocks go forward at two on the next morning.
	now := time.Date(2027, time.March, 27, 22, 30, 0, 0, berlin)
	for text, want := range map[string]string{
		"90m":                    "2027-03-28T00:00:00+01:00",
		"23:15":                  "2027-03-27T23:15:00+01:00",
		"4:00":                   "2027-03-28T04:00:00+02:00",
		"04:00:30 utc":           "2027-03-28T04:00:30Z",
		"04:00Z":                 "2027-03-28T04:00:00Z",
		"04:00+05:30":            "2027-03-28T04:00:00+05:30",
		"18:00 -0400":            "2027-03-27T18:00:00-04:00",
		"04:00 America/New_York": "2027-03-28T04:00:00-04:00",
		"19:00":                  "2027-03-28T19:00:00+02:00",
		"2027-04-01T04:00:00Z":   "2027-04-01T04:00:00Z",
	} {
		until, err := parseUntil(text, now)
		require.NoError(t, err, text)
		require.Equal(t, want, until.Format(time.RFC3339), text)
	}
	for text, want := range map[string]string{
		"22:25":                "2027-03-27T22:25:00+01:00, which has passed",
		"2027-03-01T04:00:00Z": "has passed",
		"-5m":                  "has passed",
		"0":                    "has passed",
		"25:00":                "neither a duration nor a time",
		"30":                   "neither a duration nor a time",
		"2027-04-01 04:00":     "neither a duration nor a time",
		"4:00 pm":              `no time zone "pm"`,
		"04:00 ../../etc":      "no time zone",
	} {
		_, err := parseUntil(text, now)
		require.ErrorContains(t, err, want, text)
	}
}

func TestUntilDoesNotTakeAnUnknownZoneForUTC(t *testing.T) {
	// This is the clock that Go gives for a TZ that it cannot load.
	now := time.Date(2027, time.March, 27, 6, 0, 0, 0, time.UTC)
	for _, zone := range []string{"JST-9", "CET-1CEST,M3.5.0,M10.5.0/3", "UTC+9", "Asia/Tokio", ":/no/such/file"} {
		t.Setenv("TZ", zone)
		for _, text := range []string{"18:00", "18:00 Local"} {
			_, err := parseUntil(text, now)
			require.ErrorContains(t, err, "TZ is", zone)
		}
		for _, text := range []string{"2h", "18:00 Asia/Tokyo", "18:00+09:00"} {
			_, err := parseUntil(text, now)
			require.NoError(t, err, zone)
		}
	}
	for _, zone := range []string{"", "UTC", ":UTC", "UTC0"} {
		t.Setenv("TZ", zone)
		until, err := parseUntil("18:00", now)
		require.NoError(t, err, zone)
		require.Equal(t, now.Add(12*time.Hour), until)
	}
}
