PYTHON ?= python3
CARD_TFLOPS ?= 989 # an H100 SXM in bfloat16
BIN := .venv/bin
# uv finds the interpreter that .python-version names. Where uv is absent, pip installs it in .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)

.PHONY: demo figure test lint chromium nginx gpu seaweedfs

# The base install only: no torch and no model download.
demo: .venv/base-installed
	$(BIN)/atfs protect examples/astronaut.jpg -o out/astronaut.jpg --overwrite

# The README's picture. Installs torch, and downloads the "sd" and "sface" models.
figure: .venv/installed
	$(BIN)/python examples/figure.py

test: lint chromium nginx seaweedfs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chromium:
	.ci/install-chromium

nginx:
	.ci/install-nginx

seaweedfs:
	.ci/install-seaweedfs

# Uses the active environment, which must have a CUDA build of torch. Needs no network.
gpu:
	$(PYTHON) -m benchmarks.offline run $(PYTHON) -m benchmarks.gpu --peak $(CARD_TFLOPS)

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv

.venv/base-installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable .
	touch $@

.venv/installed: .venv/base-installed
	$(UV) pip install --quiet --python .venv --editable ".[dev]"
	touch $@
