FUZZTIME ?= 3m
HOSTS ?= all
COMMANDS ?= 200000
CONTRIB := $(dir $(wildcard contrib/*/go.mod))

.PHONY: test test-all test-contrib lint lint-root lint-contrib test-lab test-hosts test-vm soak upstream fuzz bench bench-vm kernel api

test:
	go test ./...

# The longest package starts first, so that the others run beside it. Vetting is lint's job.
test-all:
	SANDBOX_TEST_SLOW=1 go test -vet=off -timeout 30m -skip '$(SKIP)' ./internal/test/e2e ./...

test-contrib:
	for module in $(CONTRIB); do go test -C $$module -vet=off ./... || exit; done

lint: lint-root lint-contrib

lint-root:
	go vet ./...
	go vet -tags libseccomp ./internal/layer/seccomp
	GOOS=linux GOARCH=arm64 go vet ./...
	GOOS=darwin go vet ./...
	GOOS=windows go vet ./...
	golangci-lint run --build-tags libseccomp ./...

lint-contrib:
	for module in $(CONTRIB); do (cd $$module && go vet ./... && golangci-lint run --timeout 0 ./...) || exit; done

test-lab:
	go run ./internal/tools/lab -matrix

test-hosts:
	go run ./internal/tools/lab -hosts $(HOSTS)

test-vm:
	internal/backend/microvm/test.sh

soak:
	SANDBOX_TEST_SLOW=1 SANDBOX_SOAK=$(COMMANDS) go test -v -count 1 -timeout 0 -run '^Test(Soak|FaultAtEveryStep|Exhaustion)$$' ./internal/test/e2e

upstream:
	go run ./internal/tools/upstream

# By default, minimising a new input may take a whole minute of the time.
fuzz:
	@for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$package || exit; \
		done; \
	done

bench:
	CGO_ENABLED=0 go run ./internal/tools/bench

bench-vm:
	internal/backend/microvm/test.sh bench

kernel:
	kernel/build.sh build/vmlinux

api:
	go test ./internal/test/surface -run TestAPI -update
