PYTHON ?= python3
BIN := .venv/bin
# Nothing is compiled to bytecode, because most installed modules are never imported.
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
# uv takes half of pip's time, but does not know of a package index that pip was configured with.
INSTALL = $(if $(shell $(BIN)/pip config list | grep index),$(PIP_INSTALL),$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python)

.PHONY: demo setup test test-mysql test-other-tools lint compat yarn

demo: .venv/.installed
	$(BIN)/sketchlake demo

setup: .venv/.developing

test: setup
	$(BIN)/pytest -q

# The database tests against stock MySQL 8. `make test` runs them against MariaDB and PostgreSQL.
test-mysql: setup
	[ -x .tools/mysql/bin/mysqld ] || micromamba create --quiet --yes --prefix $(CURDIR)/.tools/mysql -c conda-forge mysql-server=8
	SKETCHLAKE_TEST_MYSQLD=$(CURDIR)/.tools/mysql/bin/mysqld $(BIN)/pytest -q tests/formats/test_databases.py

# Spark's OPTIMIZE, ZORDER, VACUUM and ALTER on every table. `make test` gives every table those of delta-rs.
test-other-tools: setup
	SKETCHLAKE_TEST_EVERY_TABLE=1 $(BIN)/pytest -q tests/warehouse/test_other_tools.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/biome ci --error-on-warnings

# Every job on each version of Spark, and over Spark Connect.
compat: setup .tools/spark-3.5 .tools/spark-4.0 .tools/spark-4.1
	$(PIP_INSTALL) --dry-run . 'pyspark==3.5.*'
	$(BIN)/pytest -q -m '' tests/engine --ignore tests/engine/test_yarn.py

# Every job on a real YARN, in client and cluster mode. It needs Maven.
yarn: setup .tools/yarn
	$(BIN)/pytest -q -m yarn tests/engine

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --constraint constraints.txt uv
	@touch $@

.venv/.installed: pyproject.toml constraints.txt | .venv/.created
	@echo "Installing into .venv, which takes up to a minute..."
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/.developing: .venv/.installed
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@

# Another PySpark, which a test puts before the environment's own.
.tools/spark-%: | .venv/.installed
	$(INSTALL) --target $@ 'pyspark==$*.*'

# Hadoop's version is that of the jars inside PySpark.
YARN_JARS := org.apache.hadoop:hadoop-client-minicluster:3.5.0 $(foreach name,bcprov bcpkix bcutil,org.bouncycastle:$(name)-jdk18on:1.82)
.tools/yarn:
	for jar in $(YARN_JARS); do mvn --quiet --batch-mode dependency:copy -Dartifact=$$jar -DoutputDirectory=$@.part || exit; done
	mv $@.part $@
