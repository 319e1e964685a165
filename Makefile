# Beam and the image resizer have no wheels for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Two workers, since many tests wait for a process to start.
PYTEST := OMP_NUM_THREADS=$$((($$(nproc) + 1) / 2)) $(BIN)/python -m pytest -n 2 --dist worksteal
DEMO := out/demo$(if $(wildcard out/demo),-$(shell date +%Y%m%d-%H%M%S))

.PHONY: demo test test-fast lint

# The whole job on a small synthetic world: offline, and under three minutes on two cores.
demo: .venv/installed
	$(BIN)/python -m pipeline.demo --output $(DEMO)

test: .venv/installed
	$(PYTEST)

# Every loss, metric, sampler and reader, without the tests that start processes or train for long.
test-fast: .venv/installed
	$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip would compile on one core. Some packages hold files that are not meant to compile.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@
