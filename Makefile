PYTHON ?= python3
BIN := .venv/bin
# Python compiles a module when it is first imported, and most installed ones never are.
INSTALL := $(BIN)/pip install --quiet --no-compile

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

# Every job on each version of Spark, and over Spark Connect.
compat: setup .tools/spark-3.5 .tools/spark-4.0 .tools/spark-4.1
	$(INSTALL) --dry-run . 'pyspark==3.5.*'
	$(BIN)/pytest -q -m '' tests/engine --ignore tests/engine/test_yarn.py

# Every job on a real YARN, in client and cluster mode. It needs Maven.
yarn: setup .tools/yarn
	$(BIN)/pytest -q -m yarn tests/engine

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing into .venv, which takes about a minute..."
	$(PYTHON) -m venv .venv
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
