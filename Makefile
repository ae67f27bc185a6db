PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.ready
GUEST_PACKAGE_TESTS := tests/vm/test_packages.py tests/vm/test_rpm.py tests/vm/test_pip_sources.py
# Only an x86-64 guest has the vendors' drivers. Any other shows the install and the timer.
ifeq ($(shell uname -m),x86_64)
MAIN_JOB := tests/vm/test_drivers.py::test_the_main_job[amd-pstate-epp]
# The guests with Linux 6.1 and 7 have no amd-pstate-epp.
ACPI_MAIN_JOB := tests/vm/test_drivers.py::test_the_main_job[acpi-cpufreq]
else
MAIN_JOB := tests/vm/test_installed.py::test_the_timer_heals_with_one_line_and_goes_on_in_silence
ACPI_MAIN_JOB := $(MAIN_JOB)
endif

.PHONY: bench test-alerts deb rpm dist test-packages lint-workflows demo test test-main-job test-vm test-bookworm lint

demo: $(BIN)/hosttune
	$(BIN)/hosttune demo

test: $(VENV)
	$(BIN)/pytest -q

test-main-job: $(VENV)
	$(BIN)/pytest -v --durations=2 '$(MAIN_JOB)'

test-vm: $(VENV)
	$(BIN)/pytest -v --durations=10 tests/vm $(addprefix --ignore=,$(GUEST_PACKAGE_TESTS))

test-bookworm: $(VENV)
	LAB_SUITE=bookworm $(BIN)/pytest -v --durations=10 '$(ACPI_MAIN_JOB)' \
		tests/vm/test_own_affinities.py tests/vm/test_contract.py tests/vm/test_shield.py \
		tests/vm/test_lending.py

.PHONY: test-backports
test-backports: $(VENV)
	LAB_SUITE=trixie-backports $(BIN)/pytest -v --durations=10 '$(ACPI_MAIN_JOB)' \
		tests/vm/test_contract.py tests/vm/test_reloads.py

test-alerts: build/prometheus/usr/bin/promtool $(VENV)
	$< test rules tests/alerts/alerts_test.yml
	$(BIN)/pytest -q tests/alerts

# Unpacked, since installing the package would start a server. Newer releases split promtool off.
build/prometheus/usr/bin/promtool:
	mkdir -p build/prometheus
	cd build/prometheus && { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; }
	dpkg-deb --extract build/prometheus/*.deb build/prometheus

bench: $(VENV)
	status=0; for name in native lint measure week history jobs targets loans guest; do \
		$(BIN)/python -m tests.bench.$$name || status=1; \
	done; exit $$status

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflows: build/actionlint/bin/actionlint
	$(PYTHON) tests/workflows.py $(abspath $<)

build/actionlint/bin/actionlint:
	micromamba create --yes --quiet --prefix $(abspath build/actionlint) -c conda-forge actionlint

# The wheel is built from the sdist, which shows that the sdist is whole.
dist: build/uv/.ready
	rm -f dist/hosttune-*.whl dist/hosttune-*.tar.gz
	build/uv/bin/uv build --quiet --python build/uv/bin/python

deb rpm: dist
	rm -f dist/hosttune*.$@
	build/uv/bin/python packaging/build_$@.py dist/hosttune-*.whl dist

test-packages: $(VENV)
	$(BIN)/pytest -v --durations=5 tests/packages
	$(BIN)/pytest -v --durations=5 $(GUEST_PACKAGE_TESTS)

build/uv/.ready: packaging/build-requirements.txt
build/ansible/.ready: tests/packages/ansible-requirements.txt
build/uv/.ready build/ansible/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $^
	touch $@

build/python3.%/bin/python:
	micromamba create --yes --quiet --prefix $(abspath build/python3.$*) -c conda-forge python=3.$*

$(BIN)/hosttune: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .

$(VENV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

.PHONY: docs/status.svg
docs/status.svg: $(VENV)
	$(BIN)/python tests/status_picture.py $@
