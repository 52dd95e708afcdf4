PYTHON ?= python3
PIP = .venv/bin/python -m pip --disable-pip-version-check

.PHONY: run test lint lock

run: .venv/.ready
	@.venv/bin/hil run $(ARGS)

test: .venv/.ready
	.venv/bin/pytest tests --ignore tests/rig -n 6 -q $(ARGS)

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy tools
	.venv/bin/lint-imports

# Needs uv. Writes versions and hashes, and no index address.
lock:
	uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.15 --upgrade \
	  --generate-hashes --no-header -o requirements-dev.txt

# Debian's python3 has neither pip nor ensurepip; its pip wheel can be fetched without root.
.venv/.ready: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "hil needs Python 3.15 or later: make PYTHON=python3.15")'
	@$(PYTHON) -m venv --without-pip .venv
	@.venv/bin/python -m ensurepip >/dev/null 2>&1 || (cd .venv && apt-get download python3-pip-whl \
	  && dpkg -x python3-pip-whl*.deb deb && wheel=$$(echo deb/usr/share/python-wheels/pip-*.whl) \
	  && bin/python $$wheel/pip install --quiet --no-index $$wheel) >&2
	@$(PIP) install --quiet --require-hashes -r requirements-dev.txt >&2
	@$(PIP) install --quiet --no-deps --no-build-isolation -e . >&2
	@touch $@
