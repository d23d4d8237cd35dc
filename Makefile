.PHONY: demo image test e2e bench lint generate

# It uses the same build as the tests.
demo:
	@cargo build --locked --bin whenready --example demo
	@"$${CARGO_TARGET_DIR:-target}/debug/examples/demo" $(if $(filter-out 0,$(KEEP)),--keep)

# IMAGE=REGISTRY/whenready:TAG pushes it too.
image:
	scripts/image.sh

test:
	cargo test --locked

# ONLY=image,apply,single,helm,charts,terraform,argocd picks stories.
e2e:
	scripts/e2e.sh $(ONLY)

# ONLY=latency,bulk picks parts. Argo CD listens on all addresses, so all of it runs without a network.
bench:
	@cargo build --locked --release --bin whenready
	@cargo bench --locked --package testbed --bench fleet --no-run
	@for set in test kustomize git argocd; do scripts/tools.sh $$set >/dev/null || exit; done
	@scripts/offline.sh cargo bench --locked --package testbed --quiet --bench fleet -- $(ONLY)

lint:
	cargo fmt --all --check
	scripts/layers.sh
	cargo clippy --locked --workspace --all-targets --test e2e -- --deny warnings
	"$$(scripts/tools.sh)/helm" lint --strict charts/*
	"$$(scripts/tools.sh lint)/shellcheck" scripts/*.sh terraform/examples/local/*.sh .ci/run
	"$$(scripts/tools.sh lint)/terraform" fmt -check -diff -recursive terraform
	"$$(scripts/tools.sh lint)/biome" ci
	scripts/validate-terraform.sh
	"$$(scripts/tools.sh lint)/actionlint"

# A test fails when these are stale.
generate:
	cargo run --locked --quiet -- crds --output-dir crds
	cp crds/*.yaml charts/whenready/files/
	cargo run --locked --quiet -- crds --markdown > docs/api.md
