package cloud

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Location is a bucket and a prefix in it.
type Location struct {
	Bucket, Prefix string
}

var locationPattern = regexp.MustCompile(`^s3://([A-Za-z0-9][A-Za-z0-9._-]{1,254})(/[^\x00-\x1f]*)?$`)

// ParseLocation reads s3://bucket or s3://bucket/prefix, with or without slashes at the end.
func ParseLocation(url string) (Location, error) {
	match := locationPattern.FindStringSubmatch(strings.TrimSpace(url))
	if match == nil {
		return Location{}, fault.New(fault.Usage, "the state store %.100q is not an S3 location", url).WithFix("Write it as s3://BUCKET or s3://BUCKET/PREFIX.")
	}
	return Location{Bucket: match[1], Prefix: strings.Trim(path.Clean("/"+match[2]), "/")}, nil
}

func (l Location) String() string { return "s3://" + path.Join(l.Bucket, l.Prefix) }

// Bucket reads and writes the objects under a Location.
type Bucket struct {
	client   *s3.Client
	location Location
	// encryption is asked for when the bucket has no default, because bucket policies written for kops may demand it.
	encryption types.ServerSideEncryption
}

// OpenBucket finds the bucket's region and proves that it exists.
func (a *Account) OpenBucket(ctx context.Context, location Location) (*Bucket, error) {
	client := s3.NewFromConfig(a.config, configureS3)
	head, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &location.Bucket})
	region := ""
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response.Response != nil {
		// A redirect or a refusal names the region too, and access that is limited to a prefix gets a refusal here.
		region = response.Response.Header.Get("X-Amz-Bucket-Region")
	}
	switch {
	case httpStatus(err) == http.StatusNotFound:
		return nil, fault.New(fault.Usage, "the bucket %s does not exist", location.Bucket).WithFix("Check --state or KOPS_STATE_STORE.")
	case err == nil:
		region = aws.ToString(head.BucketRegion)
	case httpStatus(err) < 300 || httpStatus(err) >= 500:
		return nil, classify("reaching "+location.String(), err)
	}

	bucket := &Bucket{client: client, location: location}
	if os.Getenv("S3_ENDPOINT") == "" {
		bucket.client = s3.NewFromConfig(a.config, configureS3, func(o *s3.Options) { o.Region = cmp.Or(region, o.Region) })
		if _, err := bucket.client.GetBucketEncryption(ctx, &s3.GetBucketEncryptionInput{Bucket: &location.Bucket}); err != nil {
			bucket.encryption = types.ServerSideEncryptionAes256
		}
	}
	return bucket, nil
}

// configureS3 honours kops's S3_ENDPOINT family.
func configureS3(options *s3.Options) {
	if endpoint := os.Getenv("S3_ENDPOINT"); endpoint != "" {
		options.BaseEndpoint = &endpoint
		options.Region = cmp.Or(os.Getenv("S3_REGION"), "us-east-1")
		options.Credentials = credentials.NewStaticCredentialsProvider(os.Getenv("S3_ACCESS_KEY_ID"), os.Getenv("S3_SECRET_ACCESS_KEY"), "")
	}
	options.UsePathStyle = options.BaseEndpoint != nil
	// Stores that are not AWS often lack the newer checksums.
	options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
}

func (b *Bucket) key(relative string) string { return path.Join(b.location.Prefix, relative) }

// URL names an object for people.
func (b *Bucket) URL(key string) string { return Location{b.location.Bucket, b.key(key)}.String() }

// Get reads an object of at most maxBytes.
func (b *Bucket) Get(ctx context.Context, key string, maxBytes int64) (state.Object, error) {
	return b.getVersion(ctx, key, nil, maxBytes)
}

func (b *Bucket) getVersion(ctx context.Context, key string, version *string, maxBytes int64) (state.Object, error) {
	output, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.location.Bucket, Key: aws.String(b.key(key)), VersionId: version})
	if errorCode(err) == "NoSuchKey" {
		return state.Object{}, fmt.Errorf("%s: %w", b.URL(key), state.ErrNotFound)
	}
	if err != nil {
		return state.Object{}, classify("reading "+b.URL(key), err)
	}
	defer func() { _ = output.Body.Close() }()
	body, err := bounded.Read(output.Body, maxBytes)
	if errors.Is(err, bounded.ErrTooLarge) {
		return state.Object{}, fmt.Errorf("%s: %w", b.URL(key), state.ErrTooLarge)
	}
	if err != nil {
		return state.Object{}, fault.Transient(fmt.Errorf("reading %s: %w", b.URL(key), err))
	}
	object := state.Object{Body: body, ETag: aws.ToString(output.ETag), Written: aws.ToTime(output.LastModified)}
	if now, ok := awsmiddleware.GetServerTime(output.ResultMetadata); ok && output.LastModified != nil {
		object.Age = now.Sub(*output.LastModified)
	}
	return object, nil
}

// Put writes an object if the condition holds, and returns its ETag.
func (b *Bucket) Put(ctx context.Context, key string, body []byte, condition state.Condition) (string, error) {
	// A bucket with Object Lock takes no write without a checksum, and this is the one that every store knows.
	checksum := md5.Sum(body)
	input := &s3.PutObjectInput{
		ContentMD5:           aws.String(base64.StdEncoding.EncodeToString(checksum[:])),
		Bucket:               &b.location.Bucket,
		Key:                  aws.String(b.key(key)),
		Body:                 bytes.NewReader(body),
		ServerSideEncryption: b.encryption,
		ACL:                  types.ObjectCannedACL(strings.TrimSpace(os.Getenv("KOPS_STATE_S3_ACL"))),
	}
	if condition.IfAbsent {
		input.IfNoneMatch = aws.String("*")
	}
	if condition.IfMatch != "" {
		input.IfMatch = &condition.IfMatch
	}
	output, err := b.client.PutObject(ctx, input)
	switch status := httpStatus(err); {
	case err == nil:
		return aws.ToString(output.ETag), nil
	case status == http.StatusPreconditionFailed, status == http.StatusConflict, errorCode(err) == "NoSuchKey":
		return "", fmt.Errorf("%s: %w", b.URL(key), state.ErrConflict)
	case status == http.StatusNotImplemented && condition != state.Condition{}:
		return "", state.ErrUnconditional
	}
	return "", classify("writing "+b.URL(key), err)
}

// List returns the keys in a folder, relative to the Location.
func (b *Bucket) List(ctx context.Context, folder string) ([]string, error) {
	const maxKeys = 10_000
	prefix := b.key(folder) + "/"
	var keys []string
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.location.Bucket, Prefix: &prefix})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("listing "+b.URL(folder), err)
		}
		for _, object := range page.Contents {
			// Consoles make an empty object for a folder.
			if name := strings.TrimPrefix(aws.ToString(object.Key), prefix); name != "" && !strings.HasSuffix(name, "/") {
				keys = append(keys, folder+"/"+name)
			}
		}
		if len(keys) > maxKeys {
			return nil, fmt.Errorf("%s holds more than %d objects", b.URL(folder), maxKeys)
		}
	}
	return keys, nil
}

// Folders returns the names of those directly under the Location.
func (b *Bucket) Folders(ctx context.Context) (names []string, err error) {
	const maxFolders = 10_000
	prefix := strings.TrimPrefix(b.location.Prefix+"/", "/")
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.location.Bucket, Prefix: &prefix, Delimiter: aws.String("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("listing "+b.URL(""), err)
		}
		for _, folder := range page.CommonPrefixes {
			names = append(names, path.Base(aws.ToString(folder.Prefix)))
		}
		if len(names) > maxFolders {
			return nil, fmt.Errorf("%s holds more than %d folders", b.URL(""), maxFolders)
		}
	}
	return names, nil
}
