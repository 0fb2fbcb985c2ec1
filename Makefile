PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# tests/conftest.py groups the tests and puts them in order.
PARALLEL := -n 2 --dist loadgroup --no-loadscope-reorder
# Tests and the demo start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export UV_COMPILE_BYTECODE ?= 1

.PHONY: install demo ui test test-slow test-live docs lint bench soak eval constraints

install: .venv/.installed

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Sentinel needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15

.venv/.installed: pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[datahub,delta,mysql,postgres,snowflake]'
	@touch $@

.venv/.dev: .venv/.installed
	$(UV) pip install --quiet --python $(BIN)/python -c constraints.txt --group dev
	@touch $@

demo: install
	@$(BIN)/sentinel demo play

ui: install
	@$(BIN)/sentinel demo ui

test: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m 'not live and not slow'

test-slow: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m 'slow and not live'

test-live: .venv/.dev
	$(BIN)/pytest -m live

docs: .venv/.dev
	$(BIN)/mkdocs build

lint: .venv/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.dev
	$(MAKE) -C benchmarks

soak: .venv/.dev
	$(MAKE) -C benchmarks soak

eval: install
	$(BIN)/python -m benchmarks.eval

constraints: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt
