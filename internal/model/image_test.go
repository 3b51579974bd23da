package model

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestImageIs(t *testing.T) {
	for reference, want := range map[string]bool{
		"calico/node:v1": true, "quay.io/calico/node@sha256:ab": true, "mirror:5000/docker.io-calico-node": true,
		"notcalico/node:v1": false, "calico/node-driver-registrar:v1": false,
	} {
		require.Equal(t, want, ParseImage(reference).Is("calico/node"), reference)
	}
}

func TestImageParts(t *testing.T) {
	for reference, want := range map[string][2]string{
		"calico/node:v3.27.2":                   {"", "3.27.2"},
		"localhost/proxy:v1.31.9_abc@sha256:00": {"localhost", "1.31.9"},
		"mirror.example:5000/proxy":             {"mirror.example:5000", "unknown"},
		"1.31.9":                                {"", "unknown"},
	} {
		require.Equal(t, want, [2]string{ParseImage(reference).Registry(), ImageVersion(reference).String()}, reference)
	}
}
