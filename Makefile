PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := $(filter-out benchmarks/,$(dir $(wildcard */__init__.py)))
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --config-settings editable_mode=strict

# The development install is a tree of links, one for each file, so it is renewed when files come or go.
LINKED := $(VENV)/linked-$(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)

FLINK_VERSION := 2.2.1
SERVERS := build/clusters
FLINK_HOME := $(SERVERS)/flink-$(FLINK_VERSION)/pyflink
WEED := $(SERVERS)/seaweedfs/bin/weed
PRISM := $(SERVERS)/prism/prism
SLURM_HOME := $(SERVERS)/slurm
SLURM_PACKAGES := libhwloc15 liblua5.1-0 libmunge2 munge slurm-client slurm-wlm-basic-plugins slurmctld slurmd
# These need root, or servers that are slow to install.
EXTENDED_TESTS := $(addprefix tests/clusters/,test_namespaces.py test_prism.py test_slurm.py)

FRAMEWORKS := build/frameworks
FRAMEWORK_PACKAGES := pytorch-cpu=2.13 lightning=2.6 accelerate=1.13

NEWEST_PYTHON := 3.13
NEWEST_VENV ?= build/newest
NEWEST_CONDA := build/python-$(NEWEST_PYTHON)

# These mostly wait for new processes, for Numba or for many small builds. They run apart, to keep `make test` quick.
SLOW_TESTS := $(addprefix tests/,benchmarks docs examples papers loader/test_compiling.py loader/test_lifetime.py \
	loader/test_tf_distribute.py pipelines/build/test_channels.py pipelines/sources/test_public_layouts.py \
	pipelines/sources/test_video.py pipelines/stats pipelines/test_convert_and_copy_processes.py \
	records/test_tiles_in_new_processes.py runners/test_dataflow.py)
# The tests start many processes, each of which would otherwise compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2

.PHONY: install demo test test-slow test-frameworks test-newest test-clusters test-clusters-extended lint

install: $(LINKED)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[dev]'
	touch $@ $(LINKED)

$(LINKED): $(VENV)/installed
	[ -e $@ ] || $(INSTALL) --no-deps --editable .
	rm -f $(VENV)/linked-*
	touch $@

demo: install
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/demo.py demo $${IMAGES:+"$$IMAGES"}

test: install
	$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: install
	$(PYTEST) $(SLOW_TESTS)

test-frameworks: install $(FRAMEWORKS)/installed
	PYTHONDONTWRITEBYTECODE= $(FRAMEWORKS)/bin/python -m pytest --numprocesses 2 --dist loadfile tests/frameworks

# conda-forge has a PyTorch without CUDA. Its Python finds cropfeed and all else in the development install.
$(FRAMEWORKS)/installed: | $(VENV)/installed
	@command -v micromamba >/dev/null || { echo "test-frameworks needs micromamba, to install PyTorch." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$$PWD/$(@D)" --channel conda-forge pip $(FRAMEWORK_PACKAGES) \
		python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt jax lmdb
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/development.pth"
	touch $@

# The newest Python that cropfeed supports, with the newest release of each dependency and not those of constraints.txt.
# uv installs them, because pip searches for minutes and finds no solution.
# setuptools would install whatever is left in build/lib, even modules that the source no longer has.
test-newest: $(NEWEST_VENV)/bin/pip
	rm -rf build/lib
	$(NEWEST_VENV)/bin/pip install --quiet uv
	$(NEWEST_VENV)/bin/uv pip install --quiet --python $(NEWEST_VENV) --upgrade --reinstall-package cropfeed '.[dev]'
	PYTHONDONTWRITEBYTECODE= $(NEWEST_VENV)/bin/pytest --numprocesses 2 --ignore=tests/benchmarks --ignore=tests/examples

# PYENV_VERSION lets pyenv's shim find that Python, if pyenv has it.
$(NEWEST_VENV)/bin/pip:
	PYENV_VERSION=$(NEWEST_PYTHON) python$(NEWEST_PYTHON) -m venv $(NEWEST_VENV) || { \
		micromamba create --quiet --yes --prefix "$$PWD/$(NEWEST_CONDA)" --channel conda-forge python=$(NEWEST_PYTHON) && \
		$(NEWEST_CONDA)/bin/python -m venv $(NEWEST_VENV); }

# The tests start their servers on loopback, and stop them. FLINK_JOB_SERVER_JAR: see docs/flink.md.
test-clusters: install $(FLINK_HOME) $(WEED)
	@command -v javac >/dev/null || { echo "test-clusters needs a JDK, 11 or newer." >&2; exit 1; }
	FLINK_HOME="$$PWD/$(FLINK_HOME)" PATH="$$PWD/$(dir $(WEED)):$$PATH" $(PYTEST) --dist loadfile tests/clusters \
		$(addprefix --ignore=,$(EXTENDED_TESTS))

# SLURM listens on every interface, so the tests run in a network namespace that has no way out.
test-clusters-extended: install $(PRISM) $(SLURM_HOME)
	SLURM_HOME="$$PWD/$(SLURM_HOME)" PATH="$$PWD/$(dir $(PRISM)):$$PATH" unshare --net $(BIN)/pytest $(EXTENDED_TESTS)

$(PRISM): | $(VENV)/installed
	GOBIN="$$PWD/$(@D)" go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$$(sed -n 's/^apache-beam==//p' constraints.txt)

# The packages are only unpacked, so nothing is installed or started on the machine.
$(SLURM_HOME):
	mkdir -p $@.partial
	cd $@.partial && apt-get download $(SLURM_PACKAGES) && for package in *.deb; do dpkg -x $$package . || exit 1; done
	mv $@.partial $@

$(FLINK_HOME): | $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --target $(@D) apache-flink-libraries==$(FLINK_VERSION)

$(WEED):
	@command -v micromamba >/dev/null || { echo "test-clusters needs micromamba, to install seaweedfs." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$$PWD/$(SERVERS)/seaweedfs" --channel conda-forge seaweedfs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package cropfeed
