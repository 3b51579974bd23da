package lab

import (
	"context"
	"io"
	"sync"
	"time"
)

// uplink is the operator's connection to everything. While it is down, bytes wait, as they would for TCP to send them again.
type uplink struct {
	mu        sync.Mutex
	downUntil time.Time
}

// Disconnect cuts the operator of a strict lab off from AWS and the API for a while. Connections hang, and are not refused.
func (l *Lab) Disconnect(duration time.Duration) {
	l.uplink.mu.Lock()
	defer l.uplink.mu.Unlock()
	l.uplink.downUntil = time.Now().Add(duration)
	l.event("the operator's network is down for %s", duration)
}

// await returns at once for a nil uplink, which never fails.
func (u *uplink) await(ctx context.Context) {
	if u == nil {
		return
	}
	u.mu.Lock()
	left := time.Until(u.downUntil)
	u.mu.Unlock()
	if left > 0 {
		sleep(ctx, left)
	}
}

// splice joins two connections until either ends, or ctx does.
func splice(ctx context.Context, link *uplink, a, b io.ReadWriter) {
	open, hangUp := context.WithCancel(ctx)
	defer hangUp()
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(delayedWriter{open, link, to}, from)
		hangUp()
	}
	go pump(a, b)
	go pump(b, a)
	<-open.Done()
}

type delayedWriter struct {
	ctx  context.Context
	link *uplink
	to   io.Writer
}

func (w delayedWriter) Write(p []byte) (int, error) {
	w.link.await(w.ctx)
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}
