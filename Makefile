PYTHON ?= python3
PYTEST_OPTIONS ?=
export OPENBLAS_NUM_THREADS ?= 1
export OMP_NUM_THREADS ?= 1

# Slicer bundles Python 3.12. The first of these that runs is used: PATH, pyenv, an environment made by `make python-3-12`.
CONDA ?= $(firstword $(shell command -v micromamba mamba conda))
CONDA_PYTHON = .venv-python-3-12/bin/python
PYTHON_3_12_CANDIDATES = python3.12 $(wildcard $(shell pyenv root 2>/dev/null)/versions/3.12*/bin/python) $(CONDA_PYTHON)
ifndef SLICER_PYTHON
SLICER_PYTHON := $(shell for python in $(PYTHON_3_12_CANDIDATES); do \
	$$python -c "import ensurepip" 2>/dev/null && echo $$python && break; done)
endif

.PHONY: demo test test-package test-extension test-slicer-5-10 test-slicer-5-12 lint python-3-12

demo: .venv-demo/ready
	.venv-demo/bin/heartfit demo

test: test-package test-extension

test-package: .venv/ready
	.venv/bin/pytest --ignore Testing/slicer_ui $(PYTEST_OPTIONS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/codespell
	.venv/bin/mypy

ifneq ($(SLICER_PYTHON),)
test-extension: .venv-slicer-host/ready
	.venv-slicer-host/bin/pytest Testing/slicer_ui $(PYTEST_OPTIONS)

# The quick tests, on the library versions that Slicer 5.10 bundles.
test-slicer-5-10: .venv-slicer-5-10/ready
	env -u HEARTFIT_DATA .venv-slicer-5-10/bin/pytest --ignore Testing/slicer_ui -m "not slow"

# The scene tests, on Slicer 5.12's own libraries. These have no views here, so the tests that need one skip.
test-slicer-5-12: .venv-slicer-5-12/ready
	.venv-slicer-5-12/bin/pytest Testing/slicer_ui/scene Testing/slicer_ui/test_saved_scenes.py

python-3-12:
	@echo "Python 3.12: $(SLICER_PYTHON)"
else
test-extension test-slicer-5-10 test-slicer-5-12:
	@echo "Skipping $@: it needs Python 3.12. Install it, or run 'make python-3-12' to get it from conda-forge."
	@test -z "$(filter --no-skips,$(PYTEST_OPTIONS))"

python-3-12:
	$(or $(CONDA),$(error Install micromamba, mamba or conda first)) create --yes --quiet \
		--prefix "$(CURDIR)/.venv-python-3-12" --override-channels --channel conda-forge python=3.12
endif

.venv/ready: GROUPS = --group test --group test-extras --group lint
.venv-slicer-host/ready: GROUPS = --group test --group slicer-host
.venv-slicer-5-10/ready: GROUPS = --group test --group slicer-5-10
.venv-slicer-5-12/ready: GROUPS = --group test --group slicer-5-12
.venv-slicer-host/ready .venv-slicer-5-10/ready .venv-slicer-5-12/ready: override PYTHON = $(SLICER_PYTHON)

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	$*/bin/python -m pip install --quiet --editable . $(GROUPS)
	touch $@
