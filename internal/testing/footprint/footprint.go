// Package footprint tells benchmarks what the process has used, so that their figures can be compared and added.
package footprint

import (
	"runtime/metrics"
	"syscall"
	"time"
)

// Memory is all that the Go runtime holds and has not given back.
func Memory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}

// ProcessorTime counts user and system time. Unlike the clock, it leaves out the time that other processes had.
func ProcessorTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
