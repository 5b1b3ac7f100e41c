# Every target sets up what it needs. It takes any Python 3 with venv; uv finds or fetches 3.12+.
BIN := .venv/bin
UV := .uv/bin/uv
PYENV_PATH := $(shell ls -d "$$(pyenv root 2>/dev/null)"/versions/3.1[2-9]*/bin 2>/dev/null | tr '\n' ':')

.PHONY: demo test test-oldest lint benchmarks

demo: .venv/installed
	$(BIN)/conjugacy run beta_bernoulli --out out

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

# The tests that read PyMC's graphs, on the oldest PyMC, beside the packages that need that one.
CORE_TESTS := tests/graph/test_reading.py tests/graph/test_root_priors.py \
	tests/blocks/test_identity.py tests/inference/test_evidence.py \
	tests/inference/test_copies.py tests/inference/test_bambi.py \
	tests/inference/test_neighbours.py tests/labels/test_mixture_recognition.py \
	tests/streams/test_fixtures.py

test-oldest: .venv-oldest/installed
	NUMBA_CACHE_DIR=.venv-oldest/numba .venv-oldest/bin/pytest -n 2 --dist loadfile $(CORE_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[peers]"
	$(BIN)/python -m benchmarks

$(UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/installed: pyproject.toml | $(UV)
	test -x $(BIN)/python || PATH="$(PYENV_PATH)$$PATH" $(UV) venv --quiet --python '>=3.12' .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q conjugacy
	touch $@

.venv-oldest/installed: .venv/installed
	test -x .venv-oldest/bin/python || $(UV) venv --quiet --python $(BIN)/python .venv-oldest
	$(UV) pip install --quiet --python .venv-oldest/bin/python --editable . 'pymc==6.3.*' \
		bambi pymc-extras pymc-marketing hypothesis pytest pytest-xdist
	touch $@
