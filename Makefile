CARGO ?= cargo
CARGO_TARGET_DIR ?= target
PREFIX ?= /usr/local
# x86_64-unknown-linux-musl works too, given musl-gcc.
TARGET ?= $(shell uname -m)-unknown-linux-gnu
# A folder of built programs, to install or pack in place of a new build.
BINARIES ?=
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
DIST ?= dist
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAINTAINER ?= slurm-azbatch packaging <packaging@slurm-azbatch.invalid>
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)
# End-to-end tests mostly wait for Slurm's timers, so more of them run at once than there are cores.
TEST_THREADS ?= 8

PROGRAM_DIR = $(or $(BINARIES),$(CARGO_TARGET_DIR)/$(TARGET)/release)
NOTICES = $(CARGO_TARGET_DIR)/$(TARGET)/THIRD-PARTY-NOTICES
PACKAGES = $(abspath $(CARGO_TARGET_DIR)/packages)
SHARE = $(DESTDIR)$(PREFIX)/share
UNITS = $(DESTDIR)$(PREFIX)/lib/systemd/system
EXAMPLE = $(DESTDIR)$(SYSCONFDIR)/slurm/azbatch.toml.example
CONFIG_PAGES = docs/configuration.md only='[agent]' docs/nodes.md only='[deploy]' docs/cluster.md
LIBEXEC = $(DESTDIR)$(PREFIX)/libexec/slurm-azbatch
HELPERS = resume suspend resume-fail prolog gen-conf node-agent

# The explicit --target keeps crt-static away from build scripts and macros, which cannot be static.
STATIC = RUSTFLAGS="$(RUSTFLAGS) -C target-feature=+crt-static"
AS_ROOT = --config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/as-root"]'

.PHONY: build install deb rpm test-packages test-machines test test-newest soak lint conformance bench replay simulate demo test-tools

build: $(NOTICES)
	$(STATIC) $(CARGO) build --locked --release --target $(TARGET) --package slurm-azbatch --bins

$(NOTICES): Cargo.lock packaging/licence-notices
	mkdir -p $(@D)
	CARGO="$(CARGO)" packaging/licence-notices $(TARGET) >$@.$$$$ && mv $@.$$$$ $@

install: $(if $(BINARIES),,build) $(NOTICES)
	install -D -m 755 -t "$(LIBEXEC)" $(HELPERS:%="$(PROGRAM_DIR)/%")
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" "$(PROGRAM_DIR)/slurm-azbatch"
	ln -sf ../libexec/slurm-azbatch/gen-conf "$(DESTDIR)$(PREFIX)/bin/gen-conf"
	install -D -m 644 -t "$(SHARE)/doc/slurm-azbatch" LICENSE $(NOTICES) etc/prometheus/alerts.yml etc/grafana/dashboard.json
	test -e "$(EXAMPLE)" || install -D -m 644 etc/azbatch.toml "$(EXAMPLE)"
	install -d "$(SHARE)/man/man5" "$(UNITS)"
	umask 022; "$(PROGRAM_DIR)/slurm-azbatch" package documents "$(SHARE)"
	umask 022; awk -v version=$(VERSION) -f packaging/config-manual.awk $(CONFIG_PAGES) >"$(SHARE)/man/man5/azbatch.toml.5"
	umask 022; sed 's|@PREFIX@|$(PREFIX)|' packaging/slurm-azbatch.service >"$(UNITS)/slurm-azbatch.service"

# Both kinds of package are cut from one `make install`.
deb rpm: $(if $(BINARIES),,build) $(NOTICES)
	tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && \
	$(MAKE) --silent install DESTDIR="$$tree" PREFIX=/usr BINARIES="$(PROGRAM_DIR)" && \
	MAINTAINER="$(MAINTAINER)" SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) packaging/build-$@ "$$tree" $(VERSION) "$(DIST)"

test-packages: test-tools
	scripts/install-packages binutils fish git lintian man-db rpm rpmlint zsh
	scripts/fetch-nss-modules
	rm -rf "$(PACKAGES)"
	$(MAKE) deb rpm DIST="$(PACKAGES)/current"
	$(MAKE) deb rpm DIST="$(PACKAGES)/next" VERSION=$(VERSION).1 DEB_COMPRESSION=none
	PACKAGES="$(PACKAGES)" $(CARGO) test --locked $(AS_ROOT) --test packages -- --test-threads 4 $(ONLY)

# Not compressed, since an emulated processor has to unpack them.
test-machines: GUEST_PACKAGES = $(abspath $(CARGO_TARGET_DIR)/guest-packages)
test-machines: test-tools
	scripts/build-guest-images
	rm -rf "$(GUEST_PACKAGES)"
	$(MAKE) deb DIST="$(GUEST_PACKAGES)/current" DEB_COMPRESSION=none
	$(MAKE) deb DIST="$(GUEST_PACKAGES)/next" DEB_COMPRESSION=none VERSION=$(VERSION).1
	PACKAGES="$(GUEST_PACKAGES)" $(CARGO) test --locked $(AS_ROOT) --test machines -- \
		--test-threads 1 --nocapture $(ONLY)

test: test-tools
	$(CARGO) test --locked --no-fail-fast $(AS_ROOT) -- --test-threads $(TEST_THREADS)

# The suites in which Slurm's release matters. Their runs on this machine's Slurm are left to `make test`.
NEWEST_SUITES = story power hooks hooks_under_slurm config agent reports live

test-newest: test-tools
	scripts/build-slurm-tree sid
	MAIN_SLURM=sid $(CARGO) test --locked --no-fail-fast $(AS_ROOT) $(NEWEST_SUITES:%=--test %) -- \
		--test-threads $(TEST_THREADS) --skip installed $(ONLY)

MINUTES ?= 20

soak:
	scripts/install-packages
	scripts/build-slurm-tree trixie
	MINUTES=$(MINUTES) SEED=$(SEED) $(CARGO) test --locked $(AS_ROOT) --test soak -- --nocapture

test-tools:
	scripts/install-packages
	scripts/build-slurm-tree trixie
	grep -q ^12 /etc/debian_version || scripts/build-slurm-tree bookworm
	scripts/build-bare-tree

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) clippy --locked --test '*' --bench '*' -- -D warnings
	scripts/lint-scripts
	scripts/check-dependencies

conformance:
	@test -d "$(DATA)" || { echo "usage: make conformance DATA=<folder of reference data>" >&2; exit 2; }
	SDK_BIN="$$(scripts/python-tools azure-sdk azure-batch==15.1.0 azure-identity==1.27.1)" \
	ARM_BIN="$$(scripts/python-tools arm jsonschema==4.25.1 azure-mgmt-keyvault==14.0.1)" \
	DATA="$(abspath $(DATA))" $(CARGO) test --locked --no-fail-fast $(AS_ROOT) --test 'conformance_*'
	DATA="$(abspath $(DATA))" $(CARGO) test --locked $(AS_ROOT) --package azbatch-azure --features conformance conformance

bench:
	scripts/install-packages
	scripts/build-slurm-tree trixie
	$(STATIC) $(CARGO) bench --locked --target $(TARGET) $(AS_ROOT) --bench targets -- $(ONLY)
	$(if $(DATA),$(MAKE) replay)

replay:
	@test -d "$(DATA)" || { echo "usage: make replay DATA=<folder of reference data>" >&2; exit 2; }
	DATA="$(abspath $(DATA))" $(CARGO) test --locked --release --package simulation replay -- --include-ignored --nocapture

demo:
	scripts/install-packages
	$(CARGO) build --locked --bins --example demo
	scripts/as-root "$(CARGO_TARGET_DIR)/debug/examples/demo" $(if $(SHELL_IN),--shell)

SEEDS ?= 100000

simulate:
	SIM_SEEDS=$(SEEDS) $(CARGO) test --locked --release --package simulation random -- --nocapture
