PYTHON ?= python3
QUICK := -m 'not heavy' -n 2 --dist loadgroup
PACKAGE_llama.cpp := llama.cpp=9222=cpu*
PACKAGE_ollama := ollama=0.24.0=cpu*

.PHONY: demo fuzz test test-all test-lowest lint docs surface servers

demo: .venv-demo/.installed
	.venv-demo/bin/llmperf demo

test: .venv/.installed
	.venv/bin/pytest $(QUICK)

test-all: .venv-all/.installed servers .cache/vllm/.installed
	.venv-all/bin/pytest

# Together's current client, which checks our stand-in, cannot be installed beside the lowest rich.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest $(QUICK) -k 'not (together and makers_client)'

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# make fuzz FUZZ_SECONDS=60 FUZZ_TARGETS='framing dialects'
FUZZ_SECONDS ?= 300
fuzz: .venv-fuzz/.installed
	.venv-fuzz/bin/python tests/fuzz/fuzz.py --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

.venv-fuzz/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -e . atheris pytest trio
	touch $@

docs: .venv/.installed
	.venv/bin/python docs/generate.py

surface: .venv/.installed
	.venv/bin/python tests/product/surface.py > .venv/surface.txt && mv .venv/surface.txt tests/product/surface.txt

servers: .cache/llama.cpp/.installed .cache/ollama/.installed

.venv-demo/.installed: pyproject.toml
	test -x .venv-demo/bin/pip || $(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -e .
	touch $@

# The heavy tests have an environment of their own, so that the usual one shows that torch is not needed.
.venv/.installed: EXTRAS = -e '.[dev]'
.venv-all/.installed: EXTRAS = -e '.[dev,ray,transformers]' torch==2.13.0 mistral-common uv
.venv-lowest/.installed: EXTRAS = -e '.[dev]' $(shell sed -n '/^dependencies/,/^report/p' pyproject.toml \
	| grep -oE '[a-z0-9-]+(\[[a-z0-9]+\])?>=[0-9.]+' | grep -v '^ray' | sed 's/\[.*\]//; s/>=/==/')
.venv/.installed .venv-all/.installed .venv-lowest/.installed: pyproject.toml Makefile
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(EXTRAS) aiohttp pydantic requests
	@# TGI's client pins a huggingface-hub too old for transformers, so its needs are named above.
	$(@D)/bin/pip install --quiet --no-deps text-generation==0.7.0
	touch $@

# vLLM's front end is one program inside its wheel, and runs with no engine and no GPU.
.cache/vllm/.installed: | .venv-all/.installed
	.venv-all/bin/pip download --quiet --no-deps --only-binary :all: --dest $(@D) vllm==0.35.0
	unzip -qoj $(@D)/vllm-*.whl vllm/vllm-rs -d $(@D)/bin && chmod +x $(@D)/bin/vllm-rs && rm $(@D)/vllm-*.whl
	touch $@

.cache/%/.installed: Makefile
	@command -v micromamba >/dev/null || { \
		echo "make servers needs micromamba, to install $* from conda-forge." >&2; \
		echo "Install micromamba, or put your own llama-server and ollama on PATH and run make test." >&2; \
		exit 1; }
	rm -rf .cache/$*
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/$*" --override-channels -c conda-forge '$(PACKAGE_$*)'
	touch $@
