PYTHON ?= python3
BIN = .venv/bin
# The tests start Python many times, and without its cache each start would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick gpu-check lint

demo: .venv/package
	$(BIN)/countrysense run demo
	$(BIN)/python -c "from countrysense.data import demo; demo.draw('Palmera', 100).save('countrysense-demo/new-scene.jpg', quality=95)"
	$(BIN)/countrysense predict countrysense-demo/new-scene.jpg --model countrysense-demo

test: .venv/tools
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest -q -n 2 --dist loadfile

quick: .venv/tools
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not slow"

gpu-check: .venv/tools
	$(BIN)/python -c "from countrysense.runtime.hardware import Hardware; print(Hardware(device='cuda'))"
	$(BIN)/python -m pytest -q tests/test_cuda.py tests/test_backbones.py
	$(BIN)/python -m benchmarks.device

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/package: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --no-compile -e .
	touch $@

# The page tests need a browser: an installed one, else Debian's (as root), else Playwright's own.
.venv/tools: .venv/package
	$(BIN)/python -m pip install -q --no-compile -e ".[dev]"
	test -n "$$CHROMIUM" || command -v chromium || command -v google-chrome \
		|| { test "$$(id -u)" = 0 && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install chromium
	touch $@
