# Each target makes .venv and installs what it needs, so a fresh clone needs only Python 3.11+.
PYTHON ?= python3
BACKEND ?=
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Two test processes with a thread each are faster than one with two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-quick lint test-slow gpu bench docs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@# OpenVINO brings this along, and the tests and benchmarks also import OpenVINO directly.
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry 2>/dev/null
	touch $@

.venv/has-numpy: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# KerasHub and KerasTuner, and as their oracle the last Keras that KerasHub imports on.
.venv/has-world: tests/world/requirements.txt | .venv/has-test
	rm -rf .venv/world/hub .venv/world/keras
	$(BIN)/python -m pip install --quiet --no-deps --target .venv/world/hub --requirement $<
	$(BIN)/python -m pip install --quiet --no-deps --target .venv/world/keras keras==3.15.1
	touch $@

# The runtimes that generation is measured against. transformers also gives models to import.
.venv/has-rivals: benchmarks/rivals.txt | .venv/has-world
	rm -rf .venv/world/rivals
	$(BIN)/python -m pip install --quiet --no-deps --target .venv/world/rivals --requirement $<
	touch $@

# An S3 server and its client, with all that they need.
.venv/has-s3: tests/io/requirements.txt | .venv/has-test
	rm -rf .venv/world/s3
	$(BIN)/python -m pip install --quiet --target .venv/world/s3 --requirement $<
	touch $@

demo: .venv/has-numpy $(BACKEND:%=.venv/has-%)
	$(BIN)/python -m cornu demo $(if $(BACKEND),--backend $(BACKEND))

# JAX compiles thousands of tiny programs here, and polishing their machine code takes minutes.
test: lint
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST)

test-quick: .venv/has-test
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) --quick

lint: .venv/has-test
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PART narrows it down, as in `make test-slow PART=tests/ops`.
test-slow: .venv/has-test .venv/has-world .venv/has-rivals .venv/has-s3 .venv/has-docs
	$(PYTEST) -m slow $(PART)

# Runs in the active environment, whose builds of JAX and torch have to match the GPU's driver.
gpu:
	-$(PYTHON) -m pytest --numprocesses auto --engines jax,torch --continue-on-collection-errors \
		tests/engines tests/layers/test_contract.py tests/ops/test_attention.py tests/training
	$(PYTHON) -m benchmarks --engines torch jax --parts mlp lstm lm gpt2 resnet \
		--rounds 3 --at-once --skip keras

# ARGS narrows it down, as in `make bench ARGS="--parts mlp --engines torch"`.
bench: .venv/has-test .venv/has-world .venv/has-rivals
	$(BIN)/python -m benchmarks $(ARGS)

# The reference imports the layers that wrap each engine's own modules.
docs: .venv/has-test .venv/has-docs
	$(BIN)/python -m mkdocs build --quiet
	@echo "Open build/site/index.html. Its search needs a server: python3 -m http.server -b localhost -d build/site"
