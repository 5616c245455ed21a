# Needs a Rust toolchain. Whatever else is missing is installed from the system's packages.

SHELL := bash
SCRIPTS = $(shell grep -rlE '^\#!/usr/bin/env bash|^\# shellcheck shell=bash' .ci benches packaging tests fuzz --exclude-dir=target --exclude-dir=corpus)

WITH_AGENTS = QUORATE_AGENTS="$(CURDIR)/target/agents"

.PHONY: build install agents dist demo picture lint test in-its-pauses test-full soak bench protoc

# These two carry the agents. A plain `cargo build` or `cargo install` doesn't.
build: agents
	$(WITH_AGENTS) cargo build --locked --release -p quorate

install: agents
	$(WITH_AGENTS) cargo install --locked --path .

agents: protoc
	packaging/agents target/agents

# A tarball and a .deb in target/dist, each with completions and the man page.
dist: build
	@tests/need dpkg-shlibdeps:dpkg-dev
	packaging/dist target/release/quorate target/dist

# Three lab hosts become a cluster, which is used, resized and removed.
demo: protoc
	cargo build --locked
	tests/demo

# Draws the README's picture from a run in the lab.
picture: protoc
	cargo build --locked
	dir=$$(mktemp -d); trap 'tests/lab/lab down "$$dir"; rm -rf "$$dir"' EXIT; tests/lab/lab up "$$dir" 4 && \
	tests/lab/lab run "$$dir" python3 "$(CURDIR)/docs/picture.py" "$(CURDIR)/target/debug/quorate" "$(CURDIR)/docs/run.svg"

lint: protoc
	@tests/need shellcheck:shellcheck flake8:flake8 mypy:mypy
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test e2e --test recording -- -D warnings
	shellcheck -x $(SCRIPTS)
	flake8 --max-line-length 120 benches docs
	mypy --strict --cache-dir target/mypy benches docs

# Lints, unit tests, and one real case for each goal.
test: protoc
	@tests/need shellcheck:shellcheck flake8:flake8 mypy:mypy
	cargo fmt --all --check
	cargo test --locked -- --skip simulation --skip trial::
	cargo test --locked --test e2e --no-run
	chrt --idle 0 $(MAKE) in-its-pauses & pauses=$$!; \
	tests/end-to-end --skip full:: --skip soak::; lab=$$?; \
	wait $$pauses && exit $$lab

# The lab spends much of its time waiting for etcd. These only compute, so they run beside it at the lowest priority.
in-its-pauses:
	cargo test --locked --lib -- simulation trial::
	$(MAKE) lint

# Adds the wide matrices, and shows that the simulation catches planted bugs.
test-full: test agents
	@tests/need age:age zip:zip zstd:zstd /usr/bin/time:time promtool:prometheus
	@tests/need haproxy:haproxy tinyproxy:tinyproxy-bin qemu-aarch64-static:qemu-user-static
	@tests/need patroni:python3-etcd patroni:patroni pg_ctlcluster:postgresql
	LAB_ENGINE=podman tests/lab/lab build
	LAB_SUITE=bookworm LAB_INIT=systemd tests/lab/lab build
	LAB_SUITE=bookworm tests/lab/lab build && LAB_SUITE=forky LAB_ENGINE=docker,podman tests/lab/lab build
	$(WITH_AGENTS) cargo build --locked && cp target/debug/quorate target/quorate-with-agents
	QUORATE_WITH_AGENTS="$(CURDIR)/target/quorate-with-agents" tests/end-to-end full::
	cargo test --locked --test recording -- --test-threads 2
	tests/install
	tests/planted-bugs

# The long runs.
soak: protoc
	QUORATE_HISTORIES=1000000 cargo test --locked --profile soak -p quorate-core --lib -- simulation trial:: --nocapture
	fuzz/run 300 wal v2_store database segment
	tests/end-to-end soak:: --nocapture

# Time against a script with no checks, and peak memory. It takes about 40 minutes, and needs a quiet machine.
bench: build
	benches/run target/release/quorate

protoc:
	@tests/need cc:build-essential protoc:protobuf-compiler
