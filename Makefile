# Each target makes what it needs inside this folder, without root.
PYTHON ?= $(firstword $(shell command -v python3.11 || command -v python3.12 || true) python3)
PROJECT ?= project
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := $(WRAP) $(BIN)/pytest $(ARGS)

.PHONY: install label demo tools test test-vendors test-cluster test-faults test-install label-studio test-label-studio lint generate

install: .venv/.installed

label: install
	$(if $(IMAGES),,$(error Name your images: make label IMAGES=FOLDER CLASSES=FILE))
	$(BIN)/cereals label "$(IMAGES)" $(if $(CLASSES),--classes "$(CLASSES)") --project "$(PROJECT)"

demo: install
	$(BIN)/cereals demo $(if $(DATASET),"$(DATASET)")

test: .venv/.dev tools
	$(PYTEST)

# A campaign with an honest vendor and four bad ones.
test-vendors: .venv/.dev
	$(PYTEST) -m long tests/acceptance/test_bad_vendors.py

# Every part killed at every step of a round, gateways killed under load, and a sweep as a job.
test-faults: .venv/.dev tools
	$(PYTEST) -m '' tests/acceptance/test_faults.py tests/acceptance/test_ray_limits.py tests/integration/test_gateway_faults.py tests/integration/test_sweep.py

# The chart on the cluster of KUBECONFIG, which needs the KubeRay operator; see docs/operations.md.
test-cluster: .venv/.dev tools
	$(PYTEST) -m long -v -s tests/acceptance/test_cluster.py

# The demo, installed from a wheel and from git.
test-install: .venv/.dev
	$(PYTEST) -m long tests/acceptance/test_loop.py

STUDIO := .venv-label-studio/bin/label-studio

# On loopback, and with nothing sent to its makers.
label-studio: $(STUDIO)
	COLLECT_ANALYTICS=false LATEST_VERSION_CHECK=false SENTRY_DSN= FRONTEND_SENTRY_DSN= \
		$(STUDIO) start --internal-host 127.0.0.1

# The bridge against a real Label Studio, and its page in Chromium.
test-label-studio: .venv/.dev $(STUDIO)
	$(PYTEST) -m long tests/integration/test_label_studio_bridge.py tests/acceptance/test_label_studio.py

# Its pins clash with ours, so it has an environment of its own.
$(STUDIO):
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install --quiet label-studio==1.23.2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/python scripts/generate_stubs.py --check

# Stubs, the chart's schema and the reference pages. Tests fail while any is out of date.
generate: .venv/.dev
	$(BIN)/python scripts/generate_stubs.py
	$(BIN)/python scripts/generate_values_schema.py
	$(BIN)/python scripts/generate_references.py

# Tests that need a server which cannot be had are skipped, so a failure here does not stop them.
tools:
	-@scripts/install_tools.sh

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing into .venv; PyTorch makes this a few GB."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.dev: .venv/.installed tests/oracles.txt
	$(PIP) --editable '.[dev]'
	$(PIP) --no-deps --requirement tests/oracles.txt
	@touch $@
