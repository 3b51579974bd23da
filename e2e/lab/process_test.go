package lab

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The test runs itself again as a lab's owner, whose child leaves a grandchild
// behind. That one holds the owner's output open for as long as it lives.
func TestKillingTheOwnerKillsItsDescendants(t *testing.T) {
	if os.Getenv("LAB_TEST_OWNER") != "" {
		l := &Lab{}
		require.NoError(t, l.startReaper())
		child := l.Command(t.Context(), []string{"PATH=/usr/bin:/bin"}, "sh", "-c", "sleep 60 & echo started; wait")
		child.Stdout = os.Stdout
		require.NoError(t, child.Run())
		return
	}
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = []string{"LAB_TEST_OWNER=1"}
	pipe, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	output := bufio.NewReader(pipe)
	line, err := output.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "started\n", line)

	require.NoError(t, owner.Process.Kill())
	killed := time.Now()
	_, err = io.Copy(io.Discard, output)
	require.NoError(t, err)
	require.Less(t, time.Since(killed), 30*time.Second)
	require.Error(t, owner.Wait())
}
