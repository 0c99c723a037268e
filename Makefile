# The first of these that works is used. A pyenv shim fails unless its version is selected, so pyenv's own folders come too.
PYTHON ?= python3.11 python3.12 python3.13 python3 $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1[123]*/bin/python3)
BIN := .venv/bin
TRIAL := .venv/trial
PIN := $(BIN)/uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --no-header --quiet

.PHONY: run test lint pins browser faults bench results

## Set up, and start Flowglass. Options go in ARGS: make run ARGS=--demo
run: .venv/.compiled
	$(BIN)/flowglass serve $(ARGS)

## Set up, and run the tests. Options go in ARGS: make test ARGS=tests/web
test: browser
	$(BIN)/pytest --numprocesses=3 $(ARGS)

## Kill, restart and starve a running site, on both set-ups. It needs root. A short one: make faults ARGS="--kills 10"
faults: .venv/.installed
	@unshare --mount $(BIN)/python -m tests.faults $(ARGS)

## Time every feature beside its peer, in about half an hour. Some parts alone: make bench ARGS="peers uploads"
bench: browser .venv/.compiled
	@$(BIN)/python -m benchmarks.speed $(ARGS)

## Train and measure every table of model results again, and rewrite it in docs/. It takes hours, and resumes if stopped.
results: .venv/.compiled
	@$(BIN)/python -m benchmarks.results $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	cp requirements.txt .venv/pins.txt && $(PIN) --output-file .venv/pins.txt
	diff requirements.txt .venv/pins.txt || { echo "requirements.txt does not match pyproject.toml: run make pins"; exit 1; }

## Bring requirements.txt in line with pyproject.toml, moving as few versions as possible.
pins: .venv/.installed
	$(PIN) --output-file requirements.txt

# A Chromium on PATH is used as it is. Otherwise root on Debian installs the package, and anyone else gets Playwright's.
browser: .venv/.installed
	@if [ -n "$$FLOWGLASS_BROWSER" ] || command -v chromium >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium; \
	else $(BIN)/playwright install chromium || echo "There is no Chromium, so the tests of pages will be skipped."; fi

.venv/bin/pip:
	@advice="Flowglass needs Python 3.11, 3.12 or 3.13, and found none. Install one, or name it: make PYTHON=/path/to/python3"; \
	for python in $(PYTHON); do \
		version=$$($$python -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null); \
		case $$version in 3.11|3.12|3.13) ;; *) continue;; esac; \
		if $$python -c 'import ensurepip, venv' 2>/dev/null; then echo "Using Python $$version ($$python)."; exec $$python -m venv .venv; fi; \
		advice="Python $$version ($$python) lacks venv. On Debian or Ubuntu: sudo apt install python$$version-venv"; \
	done; echo "$$advice" >&2; exit 1

.venv/.installed: requirements.txt pyproject.toml | .venv/bin/pip
	@echo "Installing Flowglass and its libraries into .venv. This happens once, and takes a few minutes."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep '^uv==' requirements.txt)"
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --requirement requirements.txt --editable .
	$(BIN)/python -m compileall -q app ml worker
	touch $@

# Numba compiles each kernel on its first use. Using them all here keeps that wait out of the first upload.
.venv/.compiled: .venv/.installed
	@echo "Compiling the meter and the detectors for this machine. This happens once, and takes under a minute."
	@mkdir -p $(TRIAL) && cd $(TRIAL) && { \
		../bin/flowglass demo . && \
		../bin/flowglass train *.parquet --features native+context --sample 2000 --without dense --out model && \
		../bin/flowglass score *.pcap --model model --out flows.csv; } >log 2>&1 || { cat log; exit 1; }
	@rm -r $(TRIAL) && touch $@
