package host

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// onSpareThread lets act change its thread's namespaces. The thread stays locked, so Go ends it afterwards.
func onSpareThread(act func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// Go never ends the main thread. While this goroutine holds that, the next one gets another.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(act)
			return
		}
		done <- act()
	}()
	return <-done
}

// newNetworkNamespace makes one with no name, which lasts only while something holds it.
func newNetworkNamespace() (namespace *os.File, err error) {
	err = onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

// inNetwork puts the sockets and the processes that act makes into a namespace, where they stay.
func inNetwork(namespace *os.File, act func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return act()
	})
}

func isolated() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC}
}
