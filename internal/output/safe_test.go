package output

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestLogHidesSecretsAndEscapeSequences(t *testing.T) {
	redact := NewRedactor(func(name string) string { return map[string]string{"AWS_SECRET_ACCESS_KEY": "wJalrXUtnFEMI"}[name] })
	for _, asJSON := range []bool{false, true} {
		var screen, file bytes.Buffer
		log := NewLog(LogOptions{Screen: &screen, File: &file, JSON: asJSON, Redact: redact})
		log.Info("key wJalrXUtnFEMI at https://bob:hunter2@proxy \x1b[2J\nforged -----BEGIN RSA PRIVATE KEY-----MIIE")
		for _, written := range []string{screen.String(), file.String()} {
			require.Contains(t, written, "key [hidden] at https://[hidden]@proxy \uFFFD[2J forged [hidden]")
			require.NotContains(t, written, "MIIE")
		}
	}
}

func TestChildOutputReachesTheScreenOnlyWhenVerbose(t *testing.T) {
	for verbose, lines := range map[bool]int{false: 0, true: 1} {
		var screen bytes.Buffer
		NewLog(LogOptions{Screen: &screen, File: io.Discard, Verbose: verbose, Redact: Plain}).Debug("kops: hello")
		require.Equal(t, lines, bytes.Count(screen.Bytes(), []byte("kops: hello")))
	}
}

func TestTextFromTheJournalStaysText(t *testing.T) {
	text := StatusText(upgrade.Status{State: "failed", Stop: &state.Stop{Message: "a\x1b]0;title\a\u202eb"}}, "next")
	require.Contains(t, text, "Stopped: a\uFFFD]0;title\uFFFD\uFFFDb\n")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestLogFileOnAFullDiskAddsNothingToTheScreen(t *testing.T) {
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	require.NoError(t, err)
	stderr := os.Stderr
	os.Stderr = screen
	NewLog(LogOptions{Screen: screen, File: fullDisk{}, Redact: strings.Clone}).Info("Draining")
	os.Stderr = stderr
	require.NoError(t, screen.Close())

	shown, err := os.ReadFile(screen.Name())
	require.NoError(t, err)
	require.Regexp(t, `^\S+ Draining\n$`, string(shown))
}
