version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, errorlint, nilerr, unconvert, usestdlibvars]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
