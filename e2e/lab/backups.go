package lab

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// backupInterval is etcd-manager's default.
const backupInterval = 15 * time.Minute

// backups stands in for the files that etcd-manager keeps in S3. They have the real names, and no data.
type backups struct {
	// s3 goes past the gateway, which would count a backup among the writes of the tool under test.
	s3 *s3.Client

	mu       sync.Mutex
	sequence int
	keys     []string
	stopped  bool
}

// startBackups takes the first before it returns, as etcd-manager does once its cluster is up.
func (l *Lab) startBackups(ctx context.Context) error {
	l.backups.s3 = newAWS("http://" + l.motoAddress).S3
	l.background.Go(func() {
		for sleep(l.life, backupInterval) {
			if err := l.backups.take(l.life); err != nil {
				l.fail(err)
			}
		}
	})
	return l.backups.take(ctx)
}

// take finds the backup stores by the file that kops writes into each.
func (b *backups) take(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return nil
	}
	listed, err := b.s3.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: new(Bucket), Prefix: new(ClusterName + "/backups/")})
	if err != nil {
		return fmt.Errorf("listing etcd's backup stores: %w", err)
	}
	b.sequence++
	name := fmt.Sprintf("%s-%06d", time.Now().UTC().Format(time.RFC3339), b.sequence)
	for _, object := range listed.Contents {
		store, isStore := strings.CutSuffix(*object.Key, "control/etcd-cluster-spec")
		if !isStore {
			continue
		}
		key := store + name + "/etcd.backup.gz"
		if _, err := b.s3.PutObject(ctx, &s3.PutObjectInput{Bucket: new(Bucket), Key: &key, Body: strings.NewReader("backup")}); err != nil {
			return fmt.Errorf("backing up etcd: %w", err)
		}
		b.keys = append(b.keys, key)
	}
	return nil
}

// LoseBackups deletes etcd's backups. No more are taken.
func (l *Lab) LoseBackups(ctx context.Context) error {
	b := &l.backups
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	for _, key := range b.keys {
		if _, err := b.s3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: new(Bucket), Key: &key}); err != nil {
			return err
		}
	}
	return nil
}
