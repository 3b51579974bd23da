package lab

import (
	"context"
	"embed"
	"errors"
	"net"
	"net/http"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
)

//go:embed launcher/*.py launcher/images.json
var launcher embed.FS

// The images in launcher/images.json.
const (
	image    = "099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250101"
	armImage = "099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-20250101"
	// FirstImage is the one that amd64 groups begin with.
	FirstImage = "ami-0123456789abcdef0"
	// LaterImage is one that no group begins with.
	LaterImage = "ami-0123456789abcdef2"
)

// loopbackTransport ignores any proxy in our own environment. moto closes every
// connection, so there is nothing to keep alive.
var loopbackTransport = &http.Transport{DisableKeepAlives: true, DisableCompression: true}

// AWS holds clients for the lab's account. What they write appears in Writes.
type AWS struct {
	// Config makes a client for any other service.
	Config      aws.Config
	S3          *s3.Client
	EC2         *ec2.Client
	AutoScaling *autoscaling.Client
}

func newAWS(endpoint string) AWS {
	config := aws.Config{
		Region:       Region,
		BaseEndpoint: &endpoint,
		Credentials:  credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
		HTTPClient:   &http.Client{Transport: loopbackTransport},
	}
	return AWS{
		Config: config,
		S3: s3.NewFromConfig(config, func(o *s3.Options) {
			o.UsePathStyle = true
			o.DisableLogOutputChecksumValidationSkipped = true
		}),
		EC2:         ec2.NewFromConfig(config),
		AutoScaling: autoscaling.NewFromConfig(config),
	}
}

// startMoto returns when the state store's bucket exists.
func (l *Lab) startMoto(ctx context.Context) error {
	if err := os.CopyFS(l.path("run"), launcher); err != nil {
		return err
	}
	_, port, err := net.SplitHostPort(l.motoAddress)
	if err != nil {
		return err
	}
	// Loading moto's own thousand images would take seconds.
	env := l.ownEnv("MOTO_AMIS_PATH=" + l.path("run", "launcher", "images.json"))
	kind := "kind"
	if l.options.Strict {
		kind = "strict"
	}
	script := l.path("run", "launcher", "serve.py")
	if _, err := l.startServer(l.life, "moto", env, motoTool.program("python"), script, port, Region, Bucket, kind); err != nil {
		return err
	}
	if err := l.waitFor(ctx, "moto", l.observe); err != nil {
		return err
	}
	_, err = l.AWS.S3.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(Bucket)})
	if err != nil || !l.options.Strict {
		return err
	}
	_, errVersioning := l.AWS.S3.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{
		Bucket: aws.String(Bucket), VersioningConfiguration: &s3types.VersioningConfiguration{Status: s3types.BucketVersioningStatusEnabled},
	})
	_, errDiscovery := l.AWS.S3.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(DiscoveryBucket)})
	return errors.Join(errVersioning, errDiscovery, l.createRole(ctx))
}
