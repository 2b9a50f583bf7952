PYTHON ?= python3
LLAMA_CPP := llama.cpp=9222=cpu*

.PHONY: demo test test-all lint servers

demo: .venv-demo/.installed
	.venv-demo/bin/llmperf demo

test: .venv/.installed
	.venv/bin/pytest -m 'not heavy'

test-all: .venv/.installed servers
	.venv/bin/pytest

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

servers: .cache/llama.cpp/.installed

.venv-demo/.installed: pyproject.toml
	test -x .venv-demo/bin/pip || $(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -e .
	touch $@

.venv/.installed: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e '.[dev]'
	touch $@

.cache/llama.cpp/.installed: Makefile
	@command -v micromamba >/dev/null || { \
		echo "make servers needs micromamba, to install llama.cpp from conda-forge." >&2; \
		echo "Install micromamba, or put your own llama-server on PATH and run make test." >&2; \
		exit 1; }
	rm -rf .cache/llama.cpp
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/llama.cpp" --override-channels -c conda-forge '$(LLAMA_CPP)'
	touch $@
