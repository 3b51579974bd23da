# Without cgo the binary is static, and the tests share their build cache with the lab's kops.
export CGO_ENABLED := 0

LAB_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kops-safe-upgrade
export LAB_CACHE
# Labs mostly wait for kops, so many more run at once than there are cores.
LABS ?= 8
E2E = go test -tags e2e -count 1 -parallel $(LABS) -timeout 80m -v -run '$(RUN)' ./e2e

.PHONY: build test lint e2e e2e-all lab demo

build:
	go build -o bin/kops-safe-upgrade .

test:
	go test ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet -tags e2e ./...
	e2e/install-tools.sh lint
	"$(LAB_CACHE)"/golangci-lint-2.12.2/bin/golangci-lint run
	"$(LAB_CACHE)"/actionlint-1.7.12/bin/actionlint docs/examples/github-actions.yml

e2e:
	e2e/install-tools.sh
	$(E2E) -short

e2e-all:
	e2e/install-tools.sh
	$(E2E)

lab: build
	e2e/install-tools.sh
	go build -o bin/lab ./e2e/cmd/lab
	bin/lab $(LAB_FLAGS)

demo: build
	e2e/install-tools.sh demo
	go build -o bin/demo ./e2e/cmd/demo
	bin/demo bin/kops-safe-upgrade
