# Each target makes the virtual environment that it needs, from the versions pinned in constraints.txt.
PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv
PIP = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint lowest bench loadtest constraints

demo: $(DEMO)/ready
	$(DEMO)/bin/rhoplan demo
	$(DEMO)/bin/python -m examples.mast

test: $(DEV)/ready
	$(DEV)/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(DEV)/ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# The server, on the lowest versions that pyproject.toml allows.
lowest:
	$(PYTHON) deploy/check_lowest.py

bench: $(DEV)/ready
	$(DEV)/bin/python $(PIP) --editable '.[bench]'
	for name in rate peer plan; do $(DEV)/bin/python -m benchmarks.bench_$$name $(ARGS) || exit; done

loadtest: $(DEMO)/ready
	$(DEMO)/bin/python $(PIP) --editable '.[load]'
	$(DEMO)/bin/python -m loadtests.loadtest $(ARGS)

# Pins the newest versions that pyproject.toml allows, except for torch, whose pin is edited by hand.
constraints:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet "$$(grep '^torch==' constraints.txt)" '.[sim,train,cluster,dev,load,bench]'
	.venv-pins/bin/python -m pip install --quiet --no-deps openpi-client
	.venv-pins/bin/python -m pip freeze --exclude rhoplan | sed 's/+cpu$$//' > constraints.txt

$(DEMO)/ready: EXTRAS := sim
$(DEV)/ready: EXTRAS := sim,train,cluster,dev,load
# It pins numpy below 2, but runs on later ones.
$(DEV)/ready: UNRESOLVED := openpi-client
$(DEMO)/ready $(DEV)/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info[:2] in ((3, 11), (3, 12)) else \
		"dm_control needs Python 3.11 or 3.12: run make with PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --editable '.[$(EXTRAS)]'
	$(if $(UNRESOLVED),$(@D)/bin/python $(PIP) --no-deps $(UNRESOLVED))
	touch $@
