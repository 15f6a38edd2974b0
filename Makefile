PYTHON ?= python3
# The version that the tests run on. `make TORCH=torch ...` takes the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
# The tests' models are too small to gain from threads, so the tests themselves run side by side.
JOBS ?= 2
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: quickstart quickstart-cegi install scatter test test-slow test-lowest test-gpu lint

quickstart quickstart-cegi: install
	$(BIN)/mcreason train $@

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mcreason needs Python 3.11 or later: set PYTHON")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip setuptools wheel
	$(BIN)/python -m pip install '$(TORCH)'
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# torch-scatter has no wheel. It compiles against the installed torch, for about ten minutes.
scatter: install
	$(BIN)/python -m pip install --no-build-isolation torch-scatter

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

# The second install adds the development tools, and keeps the versions of the first wherever they allow it.
test-lowest: install
	$(BIN)/uv venv --clear .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --editable '.[onnx,postgres]'
	$(BIN)/uv pip install --python .venv-lowest --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -n $(JOBS) -m "not slow"

# It installs nothing, as a GPU node may have no network. It uses .venv if that is there, and else $(PYTHON).
test-gpu:
	PYTHON=$(PYTHON) bash tests/gpu/run.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
