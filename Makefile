PYTHON ?= python3.14
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) conda)
BIN := .venv/bin
TESTS ?= -n 2 --dist loadfile

.PHONY: demo test pytest test-lowest lint

demo: .venv/installed
	$(BIN)/nnunet-ext demo

test: lint pytest

pytest: .venv/installed .venv/has-ants
	$(BIN)/python -m compileall -q nnunet_ext
	OMP_NUM_THREADS=1 $(BIN)/pytest $(TESTS)

# Python 3.13, and the lowest versions that pyproject.toml allows. TESTS chooses among the tests.
test-lowest: .venv-lowest/installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e '.[test]'
	touch $@

.venv/has-ants: | .venv/installed
	$(BIN)/python -c 'from nnunet_ext.motion.ants_engine import find_ants; exit(not find_ants())' || { \
		$(CONDA) create --quiet --yes --prefix $(CURDIR)/.venv/ants -c conda-forge ants && \
		ln -sf ../ants/bin/antsRegistration $(BIN); }
	touch $@

.venv-lowest/installed: pyproject.toml
	python3.13 -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct \
		pyproject.toml > .venv-lowest/versions.txt
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest -c .venv-lowest/versions.txt \
		-e '.[test]'
	touch $@
