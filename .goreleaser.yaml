version: 2
project_name: kops-safe-upgrade

builds:
  - env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags:
      - -s -w
      - -X {{ .ModulePath }}/internal/cli.release=v{{ .Version }}
      - -X {{ .ModulePath }}/internal/cli.commit={{ .FullCommit }}
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, CHANGELOG.md, CONTRIBUTING.md, docs/**/*, docs/*.md, Dockerfile, state/testdata/*.json]

checksum:
  name_template: checksums.txt

release:
  github:
    owner: kops-safe-upgrade
    name: kops-safe-upgrade
  draft: true
