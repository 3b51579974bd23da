package child

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A launcher is a link to this very program, with its settings in a file beside it. It starts a watchdog, and then
// becomes the program that it stands for.
const launcherName, settingsName = "kops-safe-upgrade-launcher", "settings.json"

type launcherSettings struct {
	Program string
	// Heartbeat is the address that feeds watchdogs. The library that starts a launcher lets us pass it no pipe.
	Heartbeat string
	Silence   time.Duration
}

var heartbeatAddress = sync.OnceValues(func() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go func() {
		for {
			if connection, err := listener.Accept(); err == nil {
				go beat(connection)
			} else {
				time.Sleep(heartbeatEvery)
			}
		}
	}()
	return listener.Addr().String(), nil
})

// Watched returns a stand-in, in dir, for a program that a library will start, and which we therefore cannot put under Run.
// Without it, terraform's providers would live on after a SIGKILL.
func Watched(program, dir string, readOnly bool) (string, error) {
	self, errSelf := os.Executable()
	address, errAddress := heartbeatAddress()
	settings, errSettings := json.Marshal(launcherSettings{Program: program, Heartbeat: address, Silence: silenceFor(readOnly)})
	folder, errFolder := os.MkdirTemp(dir, "launcher-")
	if err := errors.Join(errSelf, errAddress, errSettings, errFolder); err != nil {
		return "", fmt.Errorf("making a launcher for %s: %w", program, err)
	}
	link := filepath.Join(folder, launcherName)
	return link, errors.Join(os.WriteFile(filepath.Join(folder, settingsName), settings, 0o600), os.Symlink(self, link))
}

func isLauncher(path string) bool { return filepath.Base(path) == launcherName }

// launch never returns.
func launch() {
	_, _ = fmt.Fprintln(os.Stderr, "Error: starting a watched program:", becomeProgram())
	os.Exit(1)
}

func becomeProgram() error {
	var settings launcherSettings
	raw, err := os.ReadFile(filepath.Join(filepath.Dir(os.Args[0]), settingsName))
	if err == nil {
		err = json.Unmarshal(raw, &settings)
	}
	if err != nil {
		return err
	}
	// On macOS terraform-exec leaves the program in our group, where the terminal's Ctrl-C would end an apply halfway.
	if err := syscall.Setpgid(0, 0); err != nil {
		return err
	}
	connection, err := net.Dial("tcp", settings.Heartbeat)
	if err != nil {
		return err
	}
	watchdog, err := watchdogCommand(settings.Silence)
	if err != nil {
		return err
	}
	if watchdog.Stdin, err = connection.(*net.TCPConn).File(); err != nil {
		return err
	}
	if err := watchdog.Start(); err != nil {
		return err
	}
	return syscall.Exec(settings.Program, append([]string{settings.Program}, os.Args[1:]...), os.Environ())
}
