// Package etcdmanager stands in for kops's etcd-manager, and runs real members. docs/development/lab.md says what it does.
package etcdmanager

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	specFile, createdFile = "control/etcd-cluster-spec", "control/etcd-cluster-created"
	dataFile, metaFile    = "etcd.backup.gz", "_etcd_backup.meta"
	commandFile           = "_command.json"
)

// Spec is what kops asks of an etcd cluster.
type Spec struct {
	MemberCount int    `json:"memberCount"`
	EtcdVersion string `json:"etcdVersion"`
}

type backupMeta struct {
	// EtcdVersion is that of the member that it was taken from.
	EtcdVersion string `json:"etcdVersion"`
	ClusterSpec Spec   `json:"clusterSpec"`
}

type restore struct {
	ClusterSpec Spec   `json:"clusterSpec"`
	Backup      string `json:"backup"`
}

type command struct {
	RestoreBackup restore `json:"restoreBackup"`
}

// A Store is the folder in S3 with one cluster's backups, its spec and the commands that wait.
type Store struct {
	client         *s3.Client
	bucket, folder string
}

// NewStore takes an s3:// URL.
func NewStore(client *s3.Client, url string) Store {
	bucket, folder, _ := strings.Cut(strings.TrimPrefix(url, "s3://"), "/")
	return Store{client, bucket, strings.Trim(folder, "/") + "/"}
}

// OpenStore takes its client from the environment.
func OpenStore(ctx context.Context, url string) (Store, error) {
	settings, err := config.LoadDefaultConfig(ctx)
	return NewStore(s3.NewFromConfig(settings, func(o *s3.Options) {
		o.UsePathStyle, o.DisableLogOutputChecksumValidationSkipped = os.Getenv("AWS_ENDPOINT_URL") != "", true
	}), url), err
}

func (s Store) get(ctx context.Context, name string) ([]byte, error) {
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: new(s.folder + name)})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	defer func() { _ = object.Body.Close() }()
	return io.ReadAll(object.Body)
}

func (s Store) put(ctx context.Context, name string, content []byte) error {
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &s.bucket, Key: new(s.folder + name), Body: bytes.NewReader(content)})
	return err
}

func (s Store) remove(ctx context.Context, name string) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: new(s.folder + name)})
	return err
}

func read[T any](ctx context.Context, s Store, name string) (value T, err error) {
	content, err := s.get(ctx, name)
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	return value, err
}

func write[T any](ctx context.Context, s Store, name string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.put(ctx, name, content)
}

// foldersWith lists, in order, the folders that hold a file of this name.
func (s Store) foldersWith(ctx context.Context, file string) (folders []string, err error) {
	for pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &s.folder}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			if name := strings.TrimPrefix(aws.ToString(object.Key), s.folder); path.Base(name) == file {
				folders = append(folders, path.Dir(name))
			}
		}
	}
	return folders, nil
}

// Spec reads what is asked for now.
func (s Store) Spec(ctx context.Context) (Spec, error) { return read[Spec](ctx, s, specFile) }

// Backups names them, oldest first.
func (s Store) Backups(ctx context.Context) ([]string, error) { return s.foldersWith(ctx, metaFile) }

// Commands names those that wait.
func (s Store) Commands(ctx context.Context) ([]string, error) {
	return s.foldersWith(ctx, commandFile)
}

// QueueRestore asks for a backup to be restored, at the version that the spec has now. It does not look for the backup.
func (s Store) QueueRestore(ctx context.Context, backup string) error {
	spec, err := s.Spec(ctx)
	if err != nil {
		return err
	}
	return write(ctx, s, path.Join("control", nameAt(time.Now(), 0), commandFile), command{restore{spec, backup}})
}

func nameAt(t time.Time, sequence int) string {
	return fmt.Sprintf("%s-%06d", t.UTC().Format(time.RFC3339), sequence)
}

// AddBackup stores the data of a member at a version, and returns the backup's name.
func (s Store) AddBackup(ctx context.Context, taken time.Time, sequence int, version string, spec Spec, data []byte) (string, error) {
	name := nameAt(taken, sequence)
	if err := s.put(ctx, path.Join(name, dataFile), data); err != nil {
		return "", err
	}
	return name, write(ctx, s, path.Join(name, metaFile), backupMeta{version, spec})
}

// RemoveBackup deletes one.
func (s Store) RemoveBackup(ctx context.Context, name string) error {
	if err := s.remove(ctx, path.Join(name, metaFile)); err != nil {
		return err
	}
	return s.remove(ctx, path.Join(name, dataFile))
}

// Prune keeps, of the backups that are over an hour old at the given time, the earliest of each clock hour.
func (s Store) Prune(ctx context.Context, now time.Time) error {
	names, err := s.Backups(ctx)
	if err != nil {
		return err
	}
	for _, name := range expired(names, now) {
		if err := s.RemoveBackup(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func expired(names []string, now time.Time) (gone []string) {
	kept := map[time.Time]bool{}
	for _, name := range names {
		taken, err := time.Parse(time.RFC3339, name[:strings.Index(name, "Z-")+1])
		switch hour := taken.Truncate(time.Hour); {
		case err != nil, now.Sub(taken) < time.Hour:
		case !kept[hour]:
			kept[hour] = true
		default:
			gone = append(gone, name)
		}
	}
	return gone
}
