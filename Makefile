# Each target makes its own virtual environment. Only Python 3.11+ and make are needed.
PYTHON ?= python3
EXTRAS ?= test
PYTEST_ARGS ?= -n auto --maxprocesses 4 --dist loadfile
FUZZ_SECONDS ?= 300
NEWEST_PYTHON ?= python3.15
WINDOWS_TESTS ?= $(addprefix tests/,windows core format workflows maintenance migration scan cli stores \
	keys/test_address.py keys/test_keyring.py keys/test_local.py keys/test_passphrase.py)
# These repeat one save or load hundreds of times. That takes minutes under Wine, and shows nothing more about Windows.
TOO_SLOW_FOR_WINE := every_byte or any_flipped_byte or with_the_bare_storage or finds_nothing_in_what_the_wrapper_stored \
	or upkeep_harms_nothing or a_bad_vector or at_each_step_of_the_first or under_the_old_key_that_lands
# These vary the data, the scope or the kind of store, which are handled the same way on every platform.
SAME_ON_WINDOWS := core/test_round_trip.py core/test_detection.py core/test_copies.py \
	core/test_object_graphs.py stores/test_advice.py stores/test_guesses.py stores/test_later_frameworks.py \
	stores/test_like_the_bare_store.py stores/test_isolation.py stores/test_shared.py stores/test_vault_writes.py \
	core/test_tampering.py scan/test_pickles.py scan/test_text.py migration/test_every_store.py \
	core/test_field_cases.py format/test_frozen_scoped.py format/test_messages.py maintenance/test_search.py \
	migration/test_frozen_samples.py stores/test_upkeep.py workflows/test_unwrapped.py

# `make test` leaves these to .ci/run, which sets REQUIRE_SERVERS, so that it takes under five minutes on two cores.
SLOWEST := core/test_object_graphs.py docs/test_guides.py faults/test_writes.py keys/test_secret_service.py \
	maintenance/test_rotation_faults.py stores/test_advice.py stores/test_history_files.py workflows/test_unwrapped.py

comma := ,
QUIET := --quiet --disable-pip-version-check
TEST_ENV := .venv-$(subst $(comma),+,$(EXTRAS))

.PHONY: demo test test-oldest test-newest test-install test-windows soak fuzz lint bench clean
.PRECIOUS: .venv-%/ready

demo: .venv/ready
	@.venv/bin/python -B examples/demo.py

test: $(TEST_ENV)/ready
	$(TEST_ENV)/bin/python -m pytest $(PYTEST_ARGS) $(if $(REQUIRE_SERVERS),,$(addprefix --ignore=tests/,$(SLOWEST)))

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python -m pytest $(PYTEST_ARGS) tests/core tests/format tests/migration tests/workflows tests/stores

test-newest: .venv-newest/ready
	.venv-newest/bin/python -m pytest $(PYTEST_ARGS) tests/core tests/format

test-install:
	$(PYTHON) tests/check_install.py

test-windows:
	PYTHON=$(PYTHON) tests/windows/wine.sh $(PYTEST_ARGS) -k 'not ($(TOO_SLOW_FOR_WINE))' \
		$(addprefix --ignore=tests/,$(SAME_ON_WINDOWS)) $(WINDOWS_TESTS)

soak: .venv-foundry+test-servers+test/ready
	SOAK=1 REQUIRE_SERVERS=1 $(<D)/bin/python -m pytest -s tests/faults tests/maintenance/test_upkeep_model.py \
		tests/stores/test_history_files.py

fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m tests.fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: .venv-foundry+lint/ready
	.venv-foundry+lint/bin/ruff check .
	.venv-foundry+lint/bin/ruff format --check .
	.venv-foundry+lint/bin/mypy src tests/typed.py

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(BENCH_ARGS)

clean:
	rm -rf .venv .venv-* .tools

define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install $(QUIET) $(1)
	@touch $@
endef

.venv/ready: pyproject.toml
	$(call install,-e .)

.venv-oldest/ready: pyproject.toml
	$(call install,-e '.[test]' 'agent-framework-core==1.19.0')

.venv-newest/ready: PYTHON = $(NEWEST_PYTHON)
.venv-newest/ready: pyproject.toml
	$(call install,-e '.[test]')

# One extra at a time, and `foundry` first: its packages pin OpenTelemetry, and pip backtracks for minutes if it has chosen another.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	for extra in $(subst +, ,$*); do $(@D)/bin/python -m pip install $(QUIET) -e ".[$$extra]" || exit; done
	@touch $@
