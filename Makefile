# Needs Python 3.11 or newer. Everything is installed into .venv, in the tested versions.
PYTHON ?= python3
NNUNET_VENV ?= $(HOME)/.cache/aiace-node/nnunet-venv
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check --no-compile -c constraints.txt

.PHONY: demo test lint gpu-checks nnunet-venv

# make demo DICOM=/path/to/ct runs it on your own scan.
demo: .venv/installed
	@$(BIN)/aiace-node demo $(if $(DICOM),"$$DICOM")

test: .venv/installed-dev
	$(BIN)/python -m pytest

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a machine with a GPU, and AIACE_TEST_DATA set. REHEARSE=1 runs what it can on the CPU.
gpu-checks: .venv/installed-dev nnunet-venv
	AIACE_PEERS_PYTHON=$(NNUNET_VENV)/bin/python $(BIN)/python -m benchmarks.gpu $(if $(REHEARSE),--rehearse)

# nnU-Net on our own torch. Its architectures would bring torchvision, which these do not need.
nnunet-venv: $(NNUNET_VENV)/installed
$(NNUNET_VENV)/installed: constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-deps nnunetv2==2.8.1 dynamic-network-architectures==0.4.4
	$(@D)/bin/pip install -q --no-compile --no-warn-conflicts $$(grep '^torch==' constraints.txt) 'acvl-utils<0.3' \
		batchgenerators batchgeneratorsv2 blosc2 einops matplotlib nibabel pandas requests seaborn SimpleITK tqdm yacs
	touch $@

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -e '.[dev]'
	touch $@ .venv/installed
