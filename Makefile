SANDBOX := etcd kube-apiserver
TEST := $(SANDBOX) kubectl talosctl gitea ssh ssh-keygen sops age age-keygen vault gpg gpgv gpgconf weed helm grpcurl promtool

# Runs a command with the named programs on PATH, and fails if one cannot be had.
with = path="$$(tools/programs $(1))" && PATH="$$path"

.PHONY: demo test lint bench generate

demo:
	$(call with,$(SANDBOX)) cargo run --locked -- demo $(ARGS)

test:
	$(call with,$(TEST)) cargo test --locked $(ARGS)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

bench:
	$(call with,$(SANDBOX) kubectl) cargo bench --locked --bench fleet -- $(ARGS)

# Files made from the code. Tests fail when they are stale.
generate:
	cargo run --locked -- schemas --out schemas
	cargo run --locked -- crds > deploy/crds.yaml
