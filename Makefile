# Needs Python 3.11 or newer. Everything is installed into .venv, in the tested versions.
PYTHON ?= python3
NNUNET_VENV ?= $(HOME)/.cache/aiace-node/nnunet-venv
PEERS_VENV ?= $(HOME)/.cache/aiace-node/peers-venv
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check --no-compile -c constraints.txt

.PHONY: demo test lint gpu-checks benchmarks nnunet-venv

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

# Every benchmark in turn, with AIACE_TEST_DATA set; or some, as in BENCHMARKS="job receiving".
# AIACE_PEERS_PYTHON names an interpreter that has the peers already.
BENCHMARKS ?= job scaling receiving rtstruct waiting click_latency editing browser qa_pair \
	qa_observers qa_report interfaces crowded soak faults learning nnunet
PEERS_PYTHON := $(or $(AIACE_PEERS_PYTHON),$(PEERS_VENV)/bin/python)
benchmarks: .venv/installed-dev $(if $(AIACE_PEERS_PYTHON),,$(PEERS_VENV)/installed) \
		$(if $(filter nnunet,$(BENCHMARKS)),nnunet-venv)
	@unset PYTHONDONTWRITEBYTECODE; failed=; for name in $(BENCHMARKS); do \
		printf '\n## %s\n\n' $$name; \
		peers=$(PEERS_PYTHON); [ $$name != nnunet ] || peers=$(NNUNET_VENV)/bin/python; \
		AIACE_PEERS_PYTHON=$$peers $(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

# The usual stack, on our own torch. pydantic and safetensors read our model for it.
$(PEERS_VENV)/installed: constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c constraints.txt torch pydantic safetensors scipy \
		monai==1.6.2 rt-utils==1.2.7 SimpleITK==2.6.0 surface-distance==0.1 absl-py
	touch $@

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
