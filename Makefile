PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

NEWEST_PYTHON ?= python3.15
VERSIONS ?= .versions
# With old bounds, pip searches for over ten minutes. uv takes seconds.
QUICK_INSTALL = $(VERSIONS)/$@/bin/python -m pip install --quiet --disable-pip-version-check uv && \
	$(VERSIONS)/$@/bin/python -m uv pip install --quiet --editable '.[azure,code,gcs,report,s3]' \
	hypothesis ipykernel 'moto[server]' nbclient pytest pytest-timeout zstandard
QUICK_TESTS = $(VERSIONS)/$@/bin/python -m pytest -p tests.base_install -m 'not slow' $(ARGS)

.PHONY: demo test lint docs bench test-versions test-lowest test-newest

demo: $(VENV)/has-base
	$(BIN)/python examples/demo.py

# As in: make test ARGS='tests/loading -m "not slow"'
test: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/python docs/reference.py build/docs

# As in: make bench ARGS='--corpus my/text build loader'
bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The quick tests, each time in a new environment under .versions, without the frameworks.
# As in: make test-versions PYTHON=python3.11 NEWEST_PYTHON=python3.15
test-versions: test-lowest test-newest

test-lowest:
	$(PYTHON) -m venv --clear $(VERSIONS)/$@
	$(PYTHON) tests/lower_bounds.py azure code gcs report s3 > $(VERSIONS)/lowest.txt
	$(QUICK_INSTALL) --constraint $(VERSIONS)/lowest.txt 'transformers==4.57.*'
	$(QUICK_TESTS)

test-newest:
	$(NEWEST_PYTHON) -m venv --clear $(VERSIONS)/$@
	$(QUICK_INSTALL) transformers
	$(QUICK_TESTS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tokenloom needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# All that .ci/run needs, in one run of pip and not four.
$(VENV)/has-ci: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[test,lint,docs]'
	for part in base test lint docs ci; do touch $(VENV)/has-$$part; done

# mypy reads the types of the libraries that the tests install.
$(VENV)/has-lint: $(VENV)/has-test

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-docs $(VENV)/has-bench: $(VENV)/has-%: $(VENV)/has-base
	$(INSTALL) --editable '.[$*]'
	touch $@
