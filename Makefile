PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
COMMA := ,
DEVICES := opencl,webgpu$(if $(wildcard /dev/nvidiactl),$(COMMA)cuda)
INSTALL := $(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint

demo: $(VENV)/for-the-demo
	@$(BIN)/stepwatch demo census

test: $(VENV)/for-the-tests
	$(BIN)/pytest -q -m 'not alone' -n auto --maxprocesses 4
	$(BIN)/pytest -q -m alone

lint: $(VENV)/for-the-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=gnu11 -fsyntax-only -Wall -Wextra -Werror src/stepwatch/collect/native/*/*.c

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/for-the-demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[$(DEVICES)]'
	@touch $@

# PyTorch goes first and unconstrained: any build will do, and a CUDA one pins its own Triton.
# The wheel for macOS is only read, to check the selectors of the stand-in for Metal.
$(VENV)/for-the-tests: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check --no-compile torch==2.13.0
	$(INSTALL) -e '.[$(DEVICES),dev,hip,view,dask,triton]'
	-$(INSTALL) --upgrade --target $(VENV)/macos --platform macosx_11_0_universal2 --only-binary :all: \
	    --no-deps pyobjc-framework-Metal
	@touch $@
