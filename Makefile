PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint pin

# make run PORT=8001
run: .venv/runtime.installed
	@exec $(BIN)/batchadmin up $(if $(PORT),--port $(PORT))

# make test ARGS="tests/engine -x"
# CI=true make test also runs the tests that are marked long.
test: .venv/dev.installed
	$(BIN)/python -m tests.support.browser
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(if $(CI),,-m "not long") $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Rewrites requirements.txt after a change to the dependencies in pyproject.toml.
pin: .venv/dev.installed
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make pin" --output-file requirements.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("batchadmin needs Python 3.11 or later. Name one: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/runtime.installed: pyproject.toml requirements.txt | $(BIN)/pip
	@echo "Installing batchadmin and its libraries into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt --editable .
	@touch $@

.venv/dev.installed: pyproject.toml requirements.txt | $(BIN)/pip
	@echo "Installing batchadmin and its development tools into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt --editable '.[dev]'
	@touch $@ .venv/runtime.installed
