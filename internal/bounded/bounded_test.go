package bounded

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOneByteTooManyIsRefusedAndNotCutOff(t *testing.T) {
	const limit = 1 << 20
	name := filepath.Join(t.TempDir(), "kubernetes.tf")
	require.NoError(t, os.WriteFile(name, make([]byte, limit), 0o600))
	content, err := ReadFile(name, limit)
	require.NoError(t, err)
	require.Len(t, content, limit)

	require.NoError(t, os.Truncate(name, limit+1))
	content, err = ReadFile(name, limit)
	require.EqualError(t, err, "reading "+name+": it is too large (over 1 MiB)")
	require.Nil(t, content)
}
