PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-cluster lint bench

demo: $(VENV)/.installed
	@$(BIN)/forestage demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 4 --dist worksteal $(ARGS)

# Needs Go and micromamba, for the programs that forestage is checked against.
test-slow: $(VENV)/.installed-dev,tensorflow,notebook
	.ci/tools
	test -x .tools/gcloud/bin/gcloud || micromamba create -qy -p .tools/gcloud -c conda-forge google-cloud-sdk
	$(BIN)/python -m pytest -m slow -n 3 --dist worksteal --timeout 600 $(ARGS)

# Uses the cluster that KUBECONFIG names. See docs/testing.md.
test-cluster: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m cluster -n 4 --dist worksteal --timeout 600 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# These two cannot follow setuptools' mapping of the top-level folders into the package.
	@rm -rf build/whole && mkdir -p build/whole && cp -r src/forestage build/whole
	@cp -r components pipelines jsonnet build/whole/forestage
	$(BIN)/mypy build/whole/forestage
	PYTHONPATH=build/whole $(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "forestage needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.installed
