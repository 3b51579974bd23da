package cloud

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// EarlierVersions reads the latest few that a bucket has kept of the object at an s3:// URL.
func (i Inspector) EarlierVersions(ctx context.Context, url string) (versions [][]byte, err error) {
	const maxVersions, maxBytes = 10, 16 << 20
	location, err := ParseLocation(url)
	if err != nil {
		return nil, err
	}
	bucket, err := i.account.OpenBucket(ctx, location)
	if err != nil {
		return nil, err
	}
	listed, err := bucket.client.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &location.Bucket, Prefix: &location.Prefix, MaxKeys: aws.Int32(maxVersions + 1)})
	if err != nil {
		return nil, classify("listing the versions of "+url, err)
	}
	for _, version := range listed.Versions {
		if aws.ToString(version.Key) == location.Prefix && !aws.ToBool(version.IsLatest) {
			object, err := bucket.getVersion(ctx, "", version.VersionId, maxBytes)
			if err != nil {
				return nil, err
			}
			versions = append(versions, object.Body)
		}
	}
	return versions, nil
}
