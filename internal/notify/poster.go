package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

const (
	postTimeout = 5 * time.Second
	// lastPostTimeout is all that a receiver can add to a command's time, and only after the run has ended.
	lastPostTimeout = 3 * time.Second
	maxQueued       = 64
	maxTextRunes    = 1000
)

// Poster posts notices in order, in the background. What it cannot post is dropped.
type Poster struct {
	url    string
	client *http.Client
	// clean takes secrets and control characters out of a text.
	clean func(string) string
	warn  func(string)

	queue chan Notice
	stop  context.CancelFunc
	done  chan struct{}
}

// Start returns a poster, which must be closed.
func Start(url string, transport http.RoundTripper, clean func(string) string, warn func(string)) *Poster {
	// A redirect would hand the URL, which is a secret, to another host as the referrer.
	client := &http.Client{Transport: transport, Timeout: postTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	ctx, stop := context.WithCancel(context.Background())
	p := &Poster{url: url, client: client, clean: clean, warn: warn, queue: make(chan Notice, maxQueued), stop: stop, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		for notice := range p.queue {
			if err := p.post(ctx, notice); err != nil {
				p.warn(fmt.Sprintf("The %s notice was not delivered to --notify: %v", notice.Event, err))
			}
		}
	}()
	return p
}

// Send never blocks.
func (p *Poster) Send(notice Notice) {
	notice.Time = time.Now().UTC().Truncate(time.Second)
	for _, text := range []*string{&notice.Message, &notice.State, &notice.Fix} {
		*text = fmt.Sprintf("%.*s", maxTextRunes, p.clean(*text))
	}
	notice.Next, notice.Text = p.clean(notice.Next), notice.chatText()
	select {
	case p.queue <- notice:
	default:
	}
}

// Close gives the notices that are queued a moment to go out. Nothing may be sent afterwards.
func (p *Poster) Close() {
	close(p.queue)
	defer p.stop()
	defer time.AfterFunc(lastPostTimeout, p.stop).Stop()
	<-p.done
}

func (p *Poster) post(ctx context.Context, notice Notice) error {
	body, err := json.Marshal(notice)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := p.client.Do(request)
	if ctx.Err() != nil && err != nil {
		return errors.New("the receiver has not answered")
	}
	if err != nil {
		return withoutURL(err)
	}
	_ = reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the receiver answered %d", reply.StatusCode)
	}
	return nil
}

func withoutURL(err error) error {
	if failure, isOfURL := errors.AsType[*url.Error](err); isOfURL {
		return failure.Err
	}
	return err
}
