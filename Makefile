# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
NEEDS := @$(PYTHON) scripts/environment.py
EVERY_COMMAND := resnet tensorflow tflite cluster gpu
ONLY_FORMS = $(if $(ONLY),--only "$(subst ;," ",$(ONLY))")

.PHONY: demo install test lint reproduce gpu-check bench findings

demo:
	$(NEEDS)
	$(BIN)/depthlaw sweep --config demo

install:
	$(NEEDS) $(EVERY_COMMAND)
	@echo "Installed. Run: source $(BIN)/activate"

test:
	$(NEEDS) $(EVERY_COMMAND) dev nvrtc
	@# TensorFlow gets a process of its own, and no GPU whose memory it could take.
	CUDA_VISIBLE_DEVICES=-1 $(BIN)/pytest tests/engines/test_keras.py
	OMP_WAIT_POLICY=passive $(BIN)/pytest --ignore tests/engines/test_keras.py --numprocesses auto --maxprocesses 4 --dist loadfile

lint:
	$(NEEDS) $(EVERY_COMMAND) dev nvrtc
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce:
	$(NEEDS) gpu
	$(BIN)/depthlaw reproduce $(STUDY) $(if $(DATA),--data "$(DATA)")

gpu-check:
	$(NEEDS) resnet bench dev gpu
	$(BIN)/python -m scripts.gpu_check $(STEPS) $(if $(DATA),--data "$(DATA)")

bench:
	$(NEEDS) bench gpu
ifneq ($(STUDY),convnet)
	$(BIN)/python -m benchmarks.speed $(if $(STUDY),--config $(STUDY)) $(ONLY_FORMS)
endif
ifeq ($(or $(STUDY),$(ONLY),convnet),convnet)
	$(BIN)/python -m benchmarks.families $(ONLY_FORMS)
endif

findings:
	$(NEEDS)
	$(BIN)/python -m docs.generate
