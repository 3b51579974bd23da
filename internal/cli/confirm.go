package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
)

// confirm asks on a terminal, and refuses where there is none.
func (in *invocation) confirm(ctx context.Context, question string) error {
	if in.settings.yes {
		return nil
	}
	if !in.isInteractive() {
		return fault.New(fault.Usage, "nothing was changed, since there is no terminal to ask on").WithFix("Add --yes to go ahead.")
	}
	_, _ = fmt.Fprintf(in.streams.Err, "%s [y/N] ", output.Plain(question))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(in.streams.In, 1024)).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case said := <-answer:
		if said == "y" || said == "yes" {
			return nil
		}
		return fault.New(fault.Usage, "nothing was changed, since the answer was not yes")
	}
}

func (in *invocation) isInteractive() bool {
	file, isFile := in.streams.In.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
