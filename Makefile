MODULE  := github.com/verbena-rdma/verbena
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PREFIX  ?= /usr/local
# dash leaves a tilde after = as it is.
override PREFIX := $(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(subst @~,,@$(PREFIX)),$(PREFIX))
LIBRARY := libverbena-preload.so

# Debian packages, which a target installs if they are missing.
COMPILER := gcc libc6-dev
PROGRAMS := ibverbs-providers ibverbs-utils rdmacm-utils
HEADERS  := libibverbs-dev librdmacm-dev libibumad-dev
DEBUGGERS := gdb valgrind clang libclang-rt-dev musl-tools
NEED     := sh .ci/need-packages

# Each tool has a directory for its version, so a new pin takes effect at once.
GOLANGCI_LINT      := .tools/v2.15.0/golangci-lint
PROTOC_GEN_GO      := .tools/v1.36.12/protoc-gen-go
PROTOC_GEN_GO_GRPC := .tools/v1.6.2/protoc-gen-go-grpc
APIDIFF            := .tools/v0.0.0-20261211212107-2c960c75c82f/apidiff
go_install = GOBIN="$(CURDIR)/$(@D)" go install $(1)@$(notdir $(@D))

GENERATED := plugins/internal/pb
protoc = protoc -I plugins/proto --plugin=$(PROTOC_GEN_GO) --plugin=$(PROTOC_GEN_GO_GRPC) \
	--go_out=$(1) --go_opt=module=$(MODULE) --go-grpc_out=$(1) --go-grpc_opt=module=$(MODULE) v1/driver.proto

# These test a binary that they build themselves, which Go's cache cannot see.
END_TO_END := ./cmd/e2e/...
# test leaves these packages, and these tests of cmd/e2e, to test-long.
LONG_PACKAGES := ./actors/rdma ./actors/stacktest ./cmd/internal/layout
LONG_TESTS    := ^Test(Misbehaving|Cookbook|TheExampleDriver|TheWatchdog|ProgramsCarryOn|LibraryIsCompiled|IdleStack|Vandal)

.PHONY: help build demo test test-long soak interop compat lint generate bench install package test-package clean
# Two targets at once would fight over the package manager's lock.
.NOTPARALLEL:

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/verbena and the preload library
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/verbena ./cmd/verbena
	CGO_ENABLED=0 go run ./actors/preload/internal/build bin/$(LIBRARY)

demo: ## Run ibv_devinfo and an rping pair, with no card
	@$(NEED) $(COMPILER) $(PROGRAMS)
	@$(MAKE) --no-print-directory build
	bin/verbena run -- ibv_devinfo
	bin/verbena run -- sh .ci/demo bin/verbena

test: ## Run the unit tests under the race detector, then the main end-to-end suite
	@$(NEED) $(COMPILER) $(PROGRAMS) $(HEADERS) perftest infiniband-diags
	CGO_ENABLED=1 go test -race $$(go list ./... | grep -vxF "$$(go list $(END_TO_END) $(LONG_PACKAGES))")
	go test -count=1 -skip '$(LONG_TESTS)' ./cmd/e2e

test-long: ## Run the slower suites: the Go API, the cookbook, load, the service, hfi1, mlx, explore, the sanitizer, pinning and debuggers
	@$(NEED) $(COMPILER) $(PROGRAMS) $(HEADERS) $(DEBUGGERS) perftest infiniband-diags iproute2
	CGO_ENABLED=1 go test -race $(LONG_PACKAGES)
	go test -count=1 -run '$(LONG_TESTS)' ./cmd/e2e
	go test -count=1 -p 1 $$(go list $(END_TO_END) | grep -v '/e2e$$')

soak: ## Run the long forms: thousands of kills under traffic, and millions of objects
	@$(NEED) $(COMPILER) $(PROGRAMS) $(HEADERS)
	VERBENA_SOAK=1 go test -count=1 -p 1 -timeout 2h -v -run Soak $$(grep -rl --include='*_test.go' VERBENA_SOAK . | xargs dirname | sort -u)

interop: ## Test against a real Linux peer under QEMU, and between namespaces; needs root
	bash .ci/interop

compat: ## Run rdma-core's test suite, UCX, MPI, Ceph, libfabric, fio and more; needs root and micromamba
	bash .ci/compat

lint: $(GOLANGCI_LINT) $(APIDIFF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) ## Check the code, its format, the architecture's rules and the promised API
	@$(NEED) $(COMPILER) protobuf-compiler
	go vet -tags interop,compat,packaging ./...
	$(GOLANGCI_LINT) run --build-tags interop,compat,packaging ./...
	! gofmt -l $$(go list -f '{{.Dir}}' ./...) 2>&1 | sed 's/$$/: run gofmt -w/' | grep .
	go mod tidy -diff
	rm -rf .tools/generated && mkdir -p .tools/generated
	$(call protoc,.tools/generated)
	diff -ru -I '^//.*protoc  *v[0-9]' -x '*_test.go' -x doc.go $(GENERATED) .tools/generated/$(GENERATED) || \
		{ echo 'The generated code is stale; run make generate.' >&2; exit 1; }
	go test -count=1 ./cmd/internal/layout
	sh .ci/apidiff $(APIDIFF)

generate: $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) ## Generate the driver protocol's Go code and the listing of the promised API again
	@$(NEED) protobuf-compiler
	$(call protoc,.)
	go test -count=1 ./cmd/internal/layout -run TestThePromisedAPI -update

bench: ## Measure speed beside TCP, UCX and, as root, Soft-RoCE; BENCHFLAGS=-h lists the options
	@$(NEED) $(COMPILER) $(PROGRAMS) $(HEADERS) perftest qperf ucx-utils iproute2
	@[ $$(id -u) != 0 ] || $(NEED) qemu-system-x86 busybox-static cpio kmod
	@$(MAKE) --no-print-directory build
	CGO_ENABLED=0 go run ./cmd/internal/bench $(BENCHFLAGS)

# Under sudo, Go is often not in PATH. What was built before is installed then.
install: $(if $(shell command -v go),build) ## Install under DESTDIR and PREFIX (/usr/local)
	sh .ci/install "$(DESTDIR)" "$(PREFIX)"

package: build ## Make a .deb, a tarball and an arm64 binary in bin/packages
	rm -rf bin/packages && mkdir bin/packages
	sh .ci/package bin/packages '$(VERSION)'
	CGO_ENABLED=0 GOARCH=arm64 go build -ldflags '-X main.version=$(VERSION)' -o bin/packages/verbena-linux-arm64 ./cmd/verbena

test-package: ## Install from a fresh clone in each way, and run rping from each
	@$(NEED) $(COMPILER) $(PROGRAMS) git man-db bash-completion
	go test -count=1 -timeout 20m -tags packaging ./cmd/packaging

clean: ## Remove what was built, and the tools
	rm -rf bin .tools

$(GOLANGCI_LINT):
	CGO_ENABLED=0 $(call go_install,github.com/golangci/golangci-lint/v2/cmd/golangci-lint)

$(APIDIFF):
	CGO_ENABLED=0 $(call go_install,golang.org/x/exp/cmd/apidiff)

$(PROTOC_GEN_GO):
	CGO_ENABLED=0 $(call go_install,google.golang.org/protobuf/cmd/protoc-gen-go)

$(PROTOC_GEN_GO_GRPC):
	CGO_ENABLED=0 $(call go_install,google.golang.org/grpc/cmd/protoc-gen-go-grpc)
