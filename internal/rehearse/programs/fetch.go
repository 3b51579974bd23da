package programs

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
)

const (
	maxProgramBytes   = 512 << 20
	maxChecksumsBytes = 1 << 20
	// checksumsTimeout also bounds the wait for a site that does not answer.
	checksumsTimeout, programTimeout = 30 * time.Second, 30 * time.Minute
)

var errWrongChecksum = errors.New("its SHA-256 checksum is wrong")

// fetch leaves the program at target, once the file that it came in has matched its checksum.
func (d Downloads) fetch(ctx context.Context, site string, wanted release, target string) error {
	var checksums []byte
	err := d.get(ctx, site+wanted.checksums, checksumsTimeout, func(body io.Reader) (err error) {
		checksums, err = bounded.Read(body, maxChecksumsBytes)
		return err
	})
	if err != nil {
		return err
	}
	published := checksumIn(string(checksums), path.Base(wanted.file))
	if published == "" {
		return fmt.Errorf("%s has no checksum for %s", withoutCredentials(site+wanted.checksums), path.Base(wanted.file))
	}

	file := target + ".download"
	if err := d.get(ctx, site+wanted.file, programTimeout, func(body io.Reader) error { return save(body, file) }); err != nil {
		return err
	}
	actual, err := checksumOfFile(file)
	switch {
	case err != nil:
		return err
	case !strings.EqualFold(actual, published):
		return fmt.Errorf("%w: %s has %s, and should have %s", errWrongChecksum, withoutCredentials(site+wanted.file), actual, published)
	case wanted.member == "":
		return os.Rename(file, target)
	}
	return extract(file, wanted.member, target)
}

func (d Downloads) get(ctx context.Context, location string, timeout time.Duration, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return errors.New("the file repository's address is not a URL")
	}
	response, err := d.Client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return fmt.Errorf("%s: %w", withoutCredentials(location), err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: status %d", withoutCredentials(location), response.StatusCode)
	}
	if err := read(response.Body); err != nil {
		return fmt.Errorf("%s: %w", withoutCredentials(location), err)
	}
	return nil
}

func withoutCredentials(location string) string {
	parsed, err := url.Parse(location)
	if err != nil {
		return "the file repository"
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}

// checksumIn reads a checksum alone, or a list as sha256sum writes it.
func checksumIn(list, name string) string {
	for line := range strings.Lines(list) {
		fields := strings.Fields(line)
		isForIt := len(fields) == 1 || len(fields) == 2 && path.Base(strings.TrimPrefix(fields[1], "*")) == name
		if isForIt && len(fields[0]) == hex.EncodedLen(sha256.Size) {
			return fields[0]
		}
	}
	return ""
}

func checksumOfFile(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func save(content io.Reader, name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	size, err := io.Copy(file, io.LimitReader(content, maxProgramBytes+1))
	if size > maxProgramBytes {
		err = fmt.Errorf("%w (over %d MiB)", bounded.ErrTooLarge, maxProgramBytes>>20)
	}
	return errors.Join(err, file.Close())
}

// extract takes one member, and lets the archive name no file.
func extract(archive, member, target string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	for members := tar.NewReader(unzipped); ; {
		header, err := members.Next()
		if err != nil {
			return fmt.Errorf("the archive has no %s: %w", member, err)
		}
		if header.Name == member {
			return save(members, target)
		}
	}
}
