package etcdmanager

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"maps"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	cycle = 10 * time.Second
	// BackupInterval is etcd-manager's default.
	BackupInterval = 15 * time.Minute
)

// A leader acts for the whole cluster.
type leader struct {
	Config
	// orders is nil unless this manager leads. It is read only when it takes the lead.
	orders               *orders
	sequence, refusals   int
	backedUpAt, prunedAt time.Time
}

type orders struct {
	spec     Spec
	commands []string
	isNew    bool
}

func (l *leader) run(ctx context.Context) {
	for ctx.Err() == nil {
		hasActed, err := l.look(ctx)
		if err != nil {
			log.Print(err)
		}
		switch {
		case l.orders != nil && l.orders.isNew:
			time.Sleep(time.Second)
		case !hasActed || err != nil:
			time.Sleep(cycle)
		}
	}
}

func (l *leader) look(ctx context.Context) (hasActed bool, err error) {
	var peers []*peer
	for _, name := range slices.Sorted(maps.Keys(l.Peers)) {
		if p := l.peer(name); p.answers(ctx) {
			peers = append(peers, p)
		}
	}
	switch {
	case len(peers) == 0 || peers[0].name != l.Name:
		l.orders = nil
		return false, nil
	case l.orders == nil:
		return false, l.readOrders(ctx)
	case l.orders.isNew:
		return true, l.create(ctx, peers)
	case len(l.orders.commands) > 0:
		return true, l.restore(ctx, peers)
	}
	healthy := slices.DeleteFunc(slices.Clone(peers), func(p *peer) bool { return !p.isHealthy(ctx) })
	if len(healthy) > 0 && time.Since(l.backedUpAt) > BackupInterval {
		if err := l.backUpAndPrune(ctx, healthy[0]); err != nil {
			return false, err
		}
	}
	if len(healthy) < l.orders.spec.MemberCount {
		return false, nil
	}
	return l.moveVersion(ctx, peers)
}

func (l *leader) readOrders(ctx context.Context) error {
	spec, errSpec := l.Store.Spec(ctx)
	commands, errCommands := l.Store.Commands(ctx)
	created, errCreated := l.Store.foldersWith(ctx, path.Base(createdFile))
	if err := errors.Join(errSpec, errCommands, errCreated); err != nil {
		return err
	}
	l.orders = &orders{spec: spec, commands: commands, isNew: len(created) == 0}
	log.Printf("leading, with %+v", *l.orders)
	return nil
}

// restartAll returns when every member is healthy in the new state.
func (l *leader) restartAll(ctx context.Context, peers []*peer, change func(*state)) error {
	for _, p := range peers {
		wanted := p.state
		change(&wanted)
		if err := p.become(ctx, wanted); err != nil {
			return err
		}
	}
	for _, p := range peers {
		for began := time.Now(); !p.isHealthy(ctx); time.Sleep(500 * time.Millisecond) {
			if time.Since(began) > time.Minute {
				return fmt.Errorf("the member on %s has not come back", p.name)
			}
		}
	}
	return nil
}

func (l *leader) create(ctx context.Context, peers []*peer) error {
	if len(peers) < l.orders.spec.MemberCount {
		return nil
	}
	if err := l.restartAll(ctx, peers, func(s *state) { *s = state{Version: l.orders.spec.EtcdVersion, Token: "first"} }); err != nil {
		return err
	}
	l.orders.isNew = false
	return l.Store.put(ctx, createdFile, []byte("{}"))
}

func (l *leader) backUp(ctx context.Context, from *peer) (name string, err error) {
	data, err := from.dump(ctx)
	if err != nil {
		return "", err
	}
	l.sequence++
	name, err = l.Store.AddBackup(ctx, time.Now(), l.sequence, from.state.Version, l.orders.spec, data)
	log.Printf("took backup %s", name)
	return name, err
}

func (l *leader) backUpAndPrune(ctx context.Context, from *peer) error {
	if _, err := l.backUp(ctx, from); err != nil {
		return err
	}
	if l.backedUpAt = time.Now(); time.Since(l.prunedAt) < time.Hour {
		return nil
	}
	l.prunedAt = time.Now()
	return l.Store.Prune(ctx, l.prunedAt)
}

// moveVersion restarts one member that differs from the spec. It does not look at the others again after its backup.
func (l *leader) moveVersion(ctx context.Context, peers []*peer) (hasActed bool, err error) {
	wanted := l.orders.spec.EtcdVersion
	if _, err := program(wanted); err != nil {
		return false, err
	}
	behind := slices.DeleteFunc(slices.Clone(peers), func(p *peer) bool { return p.state.Version == wanted })
	if len(behind) == 0 {
		return false, nil
	}
	// The real one takes any. Beginning from the end is the worst for a roll that goes by the groups' names.
	p := behind[len(behind)-1-l.refusals%len(behind)]
	if !movesInPlace(p.state.Version, wanted) {
		return true, l.rebuild(ctx, peers)
	}
	if _, err := l.backUp(ctx, peers[0]); err != nil {
		return false, err
	}
	log.Printf("moving %s from %s to %s", p.name, p.state.Version, wanted)
	if err = p.become(ctx, state{Version: wanted, Token: p.state.Token}); err != nil {
		l.refusals++
	}
	return true, err
}

func movesInPlace(from, to string) bool {
	now, next := version.MustParse(from).Minor(), version.MustParse(to).Minor()
	return next == now || next == now+1
}

// rebuild stops the whole cluster, to go to a version that cannot read its data.
func (l *leader) rebuild(ctx context.Context, peers []*peer) error {
	if err := l.restartAll(ctx, peers, func(s *state) { s.Quarantined = true }); err != nil {
		return err
	}
	backup, err := l.backUp(ctx, peers[0])
	if err != nil {
		return err
	}
	if err := l.Store.QueueRestore(ctx, backup); err != nil {
		return err
	}
	return l.readOrders(ctx)
}

// restore gives up the members' data before it looks for the backup, or for the programs that it needs.
func (l *leader) restore(ctx context.Context, peers []*peer) error {
	if _, err := program(l.orders.spec.EtcdVersion); err != nil {
		return err
	}
	if 2*len(peers) <= l.orders.spec.MemberCount {
		return errors.New("too few peers to restore a backup")
	}
	file := path.Join(l.orders.commands[0], commandFile)
	queued, err := read[command](ctx, l.Store, file)
	if err != nil {
		return err
	}
	asked, token := queued.RestoreBackup, rand.Text()
	log.Printf("restoring %+v", asked)
	if err := l.restartAll(ctx, peers, func(s *state) { *s = state{asked.ClusterSpec.EtcdVersion, token, true} }); err != nil {
		return err
	}
	if err := l.load(ctx, asked.Backup, peers[len(peers)-1]); err != nil {
		return err
	}
	if err := errors.Join(write(ctx, l.Store, specFile, asked.ClusterSpec), l.Store.remove(ctx, file)); err != nil {
		return err
	}
	return errors.Join(l.restartAll(ctx, peers, func(s *state) { s.Quarantined = false }), l.readOrders(ctx))
}

func (l *leader) load(ctx context.Context, backup string, into *peer) error {
	meta, err := read[backupMeta](ctx, l.Store, path.Join(backup, metaFile))
	if err != nil {
		return err
	}
	if _, err := program(meta.EtcdVersion); err != nil {
		return err
	}
	data, err := l.Store.get(ctx, path.Join(backup, dataFile))
	if err != nil {
		return err
	}
	return into.load(ctx, data)
}
