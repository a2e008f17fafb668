PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-mysql lint setup

demo: setup
	$(BIN)/sketchlake demo

test: setup
	$(BIN)/pytest -q

# The database tests against stock MySQL 8. `make test` runs them against MariaDB and PostgreSQL.
test-mysql: setup
	[ -x .tools/mysql/bin/mysqld ] || micromamba create --quiet --yes --prefix $(CURDIR)/.tools/mysql -c conda-forge mysql-server=8
	SKETCHLAKE_TEST_MYSQLD=$(CURDIR)/.tools/mysql/bin/mysqld $(BIN)/pytest -q tests/formats/test_databases.py

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Delta's jars are fetched by the first job that needs them.
setup: .venv/.installed
	@$(BIN)/python -m sketchlake.engine.java

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing into .venv, which takes a minute or two..."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
