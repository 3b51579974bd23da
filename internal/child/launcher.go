package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
)

// launcher leaves a watchdog behind and becomes the program. Once the program or we have died, the watchdog kills the
// program's process group or, where it has none of its own, the program.
//
// On macOS terraform-exec leaves the program in our group, where the terminal's Ctrl-C would end an apply halfway.
// A shell cannot leave a group, but the perl that comes with macOS can.
const launcher = `#!/bin/sh
(
	trap '' HUP
	while kill -0 $$ && kill -0 $PPID; do /bin/sleep 1 || exit; done
	kill -s KILL -- -$$ || kill -0 $PPID || kill -s KILL $$
) </dev/null >/dev/null 2>&1 &
set -- '%s' "$@"
if ! kill -s 0 -- -$$ 2>/dev/null && [ -x /usr/bin/perl ]; then
	PERL_BADLANG=0 exec /usr/bin/perl -e 'setpgrp; exec { $ARGV[0] } @ARGV or die "$ARGV[0]: $!\n"' -- "$@"
fi
exec "$@"
`

// Watched returns a stand-in for a program that a library will start, and which we therefore cannot put under Run.
// Without it, terraform's providers would live on after a SIGKILL. If dir does not let programs run, it returns program.
func Watched(program, dir string) (string, error) {
	file, err := os.CreateTemp(dir, "launcher-")
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, launcher, strings.ReplaceAll(program, "'", `'\''`))
	if err = errors.Join(err, file.Chmod(0o700), file.Close()); err != nil {
		return "", err
	}
	if _, err := exec.LookPath(file.Name()); errors.Is(err, fs.ErrPermission) {
		return program, nil
	}
	return file.Name(), nil
}
