// Package notify posts notices about a run to a webhook, such as Slack's.
package notify

import (
	"regexp"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Event is what a notice is about.
type Event string

// The events. Programs depend on their names.
const (
	Started Event = "started"
	Phase   Event = "phase"
	// Waiting is for a gate that has closed, and for a command that has stopped with work left.
	Waiting Event = "waiting"
	Failed  Event = "failed"
	Done    Event = "done"
)

// Notice is the body of one post. Its JSON form is a promise to other programs.
type Notice struct {
	// Text is for a chat. The other fields are for programs, and are not escaped.
	Text    string        `json:"text"`
	Event   Event         `json:"event"`
	Time    time.Time     `json:"time"`
	Cluster string        `json:"cluster"`
	Run     string        `json:"run,omitempty"`
	Kind    state.RunKind `json:"kind,omitempty"`
	From    string        `json:"from,omitempty"`
	To      string        `json:"to,omitempty"`
	Phase   string        `json:"phase,omitempty"`
	Hop     string        `json:"hop,omitempty"`
	Message string        `json:"message"`
	// These are set in the last notice of a command.
	ExitCode *int   `json:"exitCode,omitempty"`
	State    string `json:"clusterState,omitempty"`
	Fix      string `json:"fix,omitempty"`
	Next     string `json:"next,omitempty"`
}

// joiner shows as nothing, and keeps a chat from seeing a mention, a link or an emoji in the characters around it.
const joiner = "\u2060"

var (
	// Slack spells its own mentions and links in angle brackets.
	slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// Chats link whatever looks like a host name, a URL, a channel or Markdown.
	linkable = regexp.MustCompile(`[@#~:\]]|\.\pL`)
)

// chatText makes the notice one message that a chat will only show.
func (n Notice) chatText() string {
	label := map[Event]string{Waiting: "WAITING ", Failed: "FAILED ", Done: "DONE "}[n.Event]
	text := strings.TrimSpace(label + n.Cluster + ": " + strings.TrimSuffix(n.Message, ".") + ". " + strings.TrimSpace(n.State+" "+n.Fix))
	return slackEscapes.Replace(linkable.ReplaceAllStringFunc(text, func(match string) string { return match[:1] + joiner + match[1:] }))
}
