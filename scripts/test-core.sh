#!/bin/bash
#
# Run PostgreSQL's own src/test/subscription, unchanged, with the pool doing the
# syncing in every node.  TESTS chooses among its files, as in t/004_sync.pl.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/postgresql-source.sh
. "$checkout/scripts/postgresql-source.sh"

run_suite() {
	local with_icu=no

	[[ $("$pg_config" --configure) != *--with-icu* ]] || with_icu=yes

	# shellcheck disable=SC2086 # TESTS and PROVE_FLAGS are lists
	with_test_modules with_icu="$with_icu" enable_injection_points=no \
		PERL5LIB="$sources/src/test/perl:$source/scripts" \
		prove --timer -j"$jobs" ${PROVE_FLAGS:-} --exec 'perl -MPoolEverywhere' ${TESTS:-t/*.pl}
}

check_core_sync_unused() {
	if grep -l 'table synchronization worker for .* has started' /dev/null \
		"$run"/tmp_check/log/*.log; then
		say "core's table synchronization worker started in the logs above"
		return 1
	fi
	say "core's table synchronization worker never started"
}

need_basics
open_workspace core
stage_source

failed=()
for server in $(chosen_servers "$(available_servers 15 18)"); do
	prepare_server "$server"
	sources=$(fetch_postgresql_source "$major")
	new_run_directory
	cd "$sources/src/test/subscription"
	run_suite || failed+=("tests on $server;")
	check_core_sync_unused || failed+=("core's sync ran on $server;")
	say "logs: $run/tmp_check/log"
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "all tests passed"
