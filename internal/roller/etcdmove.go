package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// steadyPeriod outlasts the backup of a large database.
	steadyPeriod = 2 * time.Minute
	// longestMove ends the wait for backups to stop. They go on while an old machine lacks the new version, or if the user asks for one a minute.
	longestMove = 6 * time.Minute
)

// etcdMove keeps a termination from meeting one of etcd-manager's restarts. With a new version of etcd, that restarts the
// members one by one as soon as all are healthy, which is just when the next machine could go. Nothing shows a member's
// version from outside, but each restart comes after a backup.
type etcdMove struct {
	*fleet
	backups []model.Backup
	quiet   streak
	// after is the last termination before began, when the members were first seen healthy again.
	after, began time.Time
	isSteady     bool
}

// interrupt is called whenever a member is not healthy.
func (m *etcdMove) interrupt() { m.quiet, m.isSteady = streak{}, false }

// ask is called while all are.
func (m *etcdMove) ask(ctx context.Context, healthyFor time.Duration) answer {
	if m.isSteady || !m.isBetweenMembers() {
		return answer{}
	}
	version, backups, err := m.Run.EtcdMove(ctx)
	if err != nil {
		return answer{stop: err}
	}
	if m.began.IsZero() || m.after != m.terminatedAt {
		m.began, m.after = time.Now(), m.terminatedAt
	}
	quietFor, isEarly := m.quiet.lasts(slices.Equal(backups, m.backups)), time.Since(m.began) < longestMove
	if m.backups = backups; !isEarly {
		quietFor = healthyFor
	}
	if m.isSteady = version == "" || quietFor >= steadyPeriod; m.isSteady {
		return answer{}
	}
	return answer{wait: fmt.Sprintf("etcd-manager restarts the members to run %s, so they must first be steady for %s, which can take %s", version, steadyPeriod, longestMove), isMoving: isEarly}
}

// isBetweenMembers holds once a machine of etcd's has been replaced, which makes etcd-manager read its spec, until the last has.
func (m *etcdMove) isBetweenMembers() bool {
	members := model.Where(m.groups, func(g *group) bool { return len(g.Etcd) > 0 })
	left := model.Where(members, func(g *group) bool { return len(g.stale) > 0 })
	return len(left) > 0 && len(left) < len(members)
}
