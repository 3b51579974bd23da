# Without cgo the binary is static, and the tests share their build cache with the lab's kops.
export CGO_ENABLED := 0

# An older Go fetches the one that go.mod names, even where GOTOOLCHAIN is "local".
export GOTOOLCHAIN := go$(shell awk '$$1 == "go" { print $$2 }' go.mod)

LAB_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kops-safe-upgrade
export LAB_CACHE
# Labs mostly wait for kops, so more run at once than there are cores.
LABS ?= 4
E2E = go test -tags e2e -count 1 -parallel $(LABS) -timeout 180m -v -run '$(RUN)' ./e2e
AGAINST_PROGRAMS = go test -tags e2e -run 'TableAgrees|RemoteExecution' ./internal/checks ./tfrunner && go test -tags e2e -timeout 20m ./internal/rehearse ./internal/downgrade
BENCH = go test -run '^$$' -benchtime 1x -timeout 60m
GORELEASER = "$(LAB_CACHE)"/goreleaser-2.11.2/bin/goreleaser

RELEASE ?= $(shell git describe --tags --dirty 2>/dev/null)
COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null)
CLI = github.com/kops-safe-upgrade/kops-safe-upgrade/internal/cli
STAMP = -ldflags '-s -w -X $(CLI).release=$(RELEASE) -X $(CLI).commit=$(COMMIT)'

.PHONY: build install test test-all lint e2e e2e-all e2e-real lab demo bench bench-memory bench-lab bench-instructions snapshot release images

build:
	go build $(STAMP) -o bin/kops-safe-upgrade .

# It goes to GOBIN, or else to ~/go/bin.
install:
	go install $(STAMP) .

# The crash tests make much garbage and keep little.
TEST = GOGC=400 go test

# Each matrix is sampled.
test:
	$(TEST) ./...

test-all: test
	$(TEST) -timeout 60m -run '^TestMatrix' ./internal/upgrade -all

lint:
	@unformatted=$$("$$(go env GOROOT)"/bin/gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet -tags e2e ./...
	e2e/install-tools.sh lint
	"$(LAB_CACHE)"/golangci-lint-2.15.0/bin/golangci-lint run
	"$(LAB_CACHE)"/actionlint-1.7.12/bin/actionlint docs/examples/*github*.yml .github/workflows/*.yml
	$(GORELEASER) check

e2e:
	e2e/install-tools.sh
	$(AGAINST_PROGRAMS)
	$(E2E) -short

# Where the older releases of kops cannot be had, the scenarios that need them are skipped.
e2e-all:
	e2e/install-tools.sh
	-e2e/install-tools.sh older
	$(AGAINST_PROGRAMS)
	$(E2E)

# Real kubelets, containers, etcd releases and Karpenter, for root on Linux. The scenarios queue by themselves.
e2e-real: RUN = ^TestReal
e2e-real: LABS = 100
e2e-real:
	go run ./e2e/cmd/check-real
	e2e/install-tools.sh real
	$(E2E) -real

lab: build
	e2e/install-tools.sh
	go build -o bin/lab ./e2e/cmd/lab
	bin/lab $(LAB_FLAGS)

demo: build
	e2e/install-tools.sh demo
	go build -o bin/demo ./e2e/cmd/demo
	bin/demo bin/kops-safe-upgrade

bench: bench-memory bench-lab

bench-memory:
	$(BENCH) -p 1 -bench . ./internal/...

bench-lab:
	e2e/install-tools.sh demo
	$(BENCH) -tags e2e -bench . ./e2e

# Instructions, unlike time, do not depend on the processor's caches or on other work. This needs valgrind.
bench-instructions:
	go test -c -o bin/roller.test ./internal/roller
	for workers in 500 1500 5000; do \
		GOMAXPROCS=1 valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=bin/cachegrind.$$workers \
			bin/roller.test -test.run '^$$' -test.bench "SimulatedRoll/^$$workers-" -test.benchtime 1x || exit; \
	done

# The archives of a release, in dist/, with nothing published.
snapshot:
	e2e/install-tools.sh goreleaser-2.11.2
	$(GORELEASER) release --snapshot --clean

release:
	e2e/install-tools.sh goreleaser-2.11.2
	$(GORELEASER) release --clean

# Files for `docker load`, with the kops that the lab tests.
IMAGE_KOPS = 1.37.0
images:
	for arch in amd64 arm64; do \
		docker buildx build --platform linux/$$arch --build-arg KOPS_VERSION=$(IMAGE_KOPS) --tag kops-safe-upgrade:$(RELEASE) \
			--output type=docker,dest=dist/image-kops-$(IMAGE_KOPS)-$$arch.tar . || exit; \
	done
	cd dist && sha256sum image-*.tar >image-checksums.txt
