PYTHON ?= python3
STACK ?= sharing-io
BIN := .venv/bin
SANDBOX := PYTHONPATH=$(CURDIR)/tests $(BIN)/python -m support.real_nodes.sandbox
UPSTREAM := $(if $(wildcard ../shared/upstream),--upstream ../shared/upstream)

.PHONY: setup rehearse test test-long test-platform test-real lint docs bench

setup: .venv/installed
	@$(BIN)/talos-stack tools >/dev/null

# With `pulumi` on PATH, building pulumi-equinix-metal would try to download its plugin.
.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	PATH="$(CURDIR)/$(BIN)" $(BIN)/python -m pip install --quiet --disable-pip-version-check \
		-r requirements.txt -r requirements-dev.txt
	touch $@

rehearse: setup
	@$(BIN)/talos-stack rehearse -s $(STACK) $(UPSTREAM)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/proxmox/__main__.py
	$(BIN)/lint-imports --no-logo

test: lint
test: MARKS := not long and not real_nodes
test-long: MARKS := long
# The tests also wait, so three of them keep two cores busy.
test test-long: setup
	@$(BIN)/python tests/support/programs.py
	@$(BIN)/python -m compileall -q components
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "$(MARKS)" $(OPTIONS)

# It needs root. docs/real-nodes.md says what else, and a test skips where something is missing.
test-platform: setup
	$(SANDBOX) $(BIN)/pytest tests/real_nodes $(OPTIONS)

# It asks before it wipes the machines. docs/virtual-machines.md has the other variables.
test-real: setup
	$(if $(MACHINES),,$(error Name machines in maintenance mode, as in MACHINES="10.5.0.2 10.5.0.3"))
	$(BIN)/pytest tests/contract --capture=no --verbose --machines "$(MACHINES)" $(OPTIONS)

bench: setup
	@$(BIN)/python tests/bench.py $(MEASURES)

docs: .venv/installed
	$(BIN)/talos-stack reference > docs/settings.md
	$(BIN)/talos-stack schema > stack.schema.json
	$(BIN)/python tests/support/renovate.py
	cd components/talos_stack/cli/scaffold/github && find . -type f -exec cp "$(CURDIR)/.github/{}" {} \;
