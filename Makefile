# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

# The CuPy that fits the driver: nvidia-smi names the newest CUDA that it can run.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9][0-9]*\).*/\1/p' | head -n 1)
GPU := $(if $(CUDA),$(shell [ $(CUDA) -ge 13 ] && echo cuda13 || echo cuda12))
SOURCES := pyproject.toml setup.py depthlaw/engines/kernels/arithmetic.h $(wildcard depthlaw/engines/kernels/cpu/*)

.PHONY: demo install test lint reproduce bench findings

demo: .venv/.base
	$(BIN)/depthlaw sweep --config demo

install: .venv/.extras $(if $(GPU),.venv/.$(GPU))
	@echo "Installed. Run: source $(BIN)/activate"

test: .venv/.dev .venv/.$(or $(GPU),nvrtc)
	@# TensorFlow gets a process of its own, and no GPU whose memory it could take.
	CUDA_VISIBLE_DEVICES=-1 $(BIN)/pytest tests/test_keras.py
	$(BIN)/pytest --ignore tests/test_keras.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reproduce: .venv/.base $(if $(GPU),.venv/.$(GPU))
	$(BIN)/depthlaw reproduce $(STUDY)

bench: .venv/.bench $(if $(GPU),.venv/.$(GPU))
	$(BIN)/python -m benchmarks.speed $(if $(STUDY),--config $(STUDY))

findings: .venv/.base
	$(BIN)/python -m docs.generate

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: $(SOURCES) | $(BIN)/python
	$(PIP) --editable .
	@touch $@

# Installs some extras' packages, without building the engine again.
extras = $(BIN)/python -c 'import sys, tomllib; found = tomllib.load(open("pyproject.toml", "rb")); \
	print(*(line for name in sys.argv[1:] for line in found["project"]["optional-dependencies"][name]), sep="\n")' \
	$(1) > $@.txt && $(PIP) --requirement $@.txt $(2) && touch $@

.venv/.cuda12 .venv/.cuda13 .venv/.nvrtc: pyproject.toml | .venv/.base
	$(call extras,$(@:.venv/.%=%))

.venv/.extras: pyproject.toml | .venv/.base
	$(call extras,resnet tensorflow cluster)

.venv/.dev: pyproject.toml | .venv/.extras
	$(call extras,dev)

.venv/.bench: pyproject.toml | .venv/.base
	$(call extras,bench,$(if $(GPU),"jax[$(GPU)]"))
