// Command check-real says why this machine cannot run real nodes, before their tools are built.
package main

import (
	"fmt"
	"os"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

func main() {
	if err := host.Check(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
