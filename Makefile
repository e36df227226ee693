PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/ready

.PHONY: evals test test-slow installed lint bench lock

evals: $(READY)
	$(BIN)/pytest evals

test: $(READY)
	$(BIN)/pytest tests -n auto -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest tests -n auto -m slow

installed: $(READY)
	$(BIN)/pytest tests/installed/check_installed.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: $(READY)
	status=0; for name in speed prepare parsers plan racing clicks improving; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

# Needs uv. The header and the annotations are left out so that the file names no index.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
