#!/bin/bash
#
# Run the pg_regress and TAP tests on each chosen server.  CONTRIBUTING.md lists
# the variables.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/postgresql-source.sh
. "$checkout/scripts/postgresql-source.sh"

# A test file spends much of its time waiting for servers.
files_per_job=3

# The releases whose syncs and migrations this one must be able to finish.
declare -A releases=([1_0]=7d42782 [1_1]=c0db437)

# Split TESTS into $regress_tests and $tap_tests.
choose_tests() {
	local patterns pattern file found

	regress_tests=()
	tap_tests=()
	read -ra patterns <<<"${TESTS:-sql/*.sql t/*/*.pl}"
	for pattern in "${patterns[@]}"; do
		found=$(compgen -G "$pattern" | sort) || [[ -z ${TESTS:-} ]] ||
			die "no test matches \"$pattern\""
		for file in $found; do
			case $file in
			sql/*.sql) regress_tests+=("$(basename "$file" .sql)") ;;
			*.pl) tap_tests+=("$file") ;;
			*) die "\"$file\" is not a test" ;;
			esac
		done
	done
	((${#regress_tests[@]} + ${#tap_tests[@]})) || die "there are no tests"
}

# Provide the versions that tests name in a "# Needs servers: 14 18" line.
prepare_other_servers() {
	local needed version

	((${#tap_tests[@]})) || return 0
	mapfile -t needed < <(sed -n 's/^# Needs servers://p' "${tap_tests[@]}" |
		grep -o '[0-9]\+' | sort -u)
	for version in $(available_servers "${needed[@]}"); do
		prepare_server "$version"
		export "SYNCPOOL_PG${version}_ROOT=${bindir%/bin}"
	done
}

# prepare_release 1_1: build its library and program for the tests that read
# SYNCPOOL_RELEASE_1_1.  They skip where the history is missing, as in an archive.
prepare_release() {
	local commit=${releases[$1]}
	local source=$work/source-$commit directory=$tree/build/$commit

	((${#tap_tests[@]})) && grep -q "SYNCPOOL_RELEASE_$1" "${tap_tests[@]}" || return 0
	git -C "$checkout" cat-file -e "$commit^{commit}" 2>/dev/null || return 0
	if [[ ! -d $source ]]; then
		mkdir -p "$source.new"
		git -C "$checkout" archive "$commit" | tar -x -C "$source.new"
		mv "$source.new" "$source"
	fi
	build_extension "$directory" '' STOP_POINTS=1 all

	# Beside the program, the server would take that for the library of the same name.
	install -D -t "$directory/lib" "$directory/pg_syncpool.so"
	export "SYNCPOOL_RELEASE_$1=$directory"
}

prepare_pgbouncer() {
	((${#tap_tests[@]})) && grep -q '^# Needs PgBouncer' "${tap_tests[@]}" || return 0
	SYNCPOOL_PGBOUNCER=$(provide_pgbouncer)
	export SYNCPOOL_PGBOUNCER
}

# Other makers' extensions are packaged only for Debian's server, and copied along with it.
prepare_extensions() {
	((${#tap_tests[@]})) && grep -q '^# Needs extensions' "${tap_tests[@]}" || return 0
	need_packages "postgresql-$debian_major-"{cron,partman,postgis-3,postgis-3-scripts}
}

run_regress() {
	local name

	((${#regress_tests[@]})) || return 0

	# A new test then fails with its whole output as the difference.
	mkdir -p expected
	for name in "${regress_tests[@]}"; do
		touch "expected/$name.out"
	done

	unprivileged "$(pg_regress_path)" --bindir="$bindir" --inputdir="$source" \
		--outputdir="$run" --temp-instance="$run/tmp_regress" \
		--temp-config="$source/regress.conf" --encoding=UTF8 --no-locale \
		--dbname=contrib_regression "${regress_tests[@]}" && return
	[[ ! -e $run/regression.diffs ]] || head -n 200 "$run/regression.diffs"
	say "pg_regress output: $run/results"
	return 1
}

run_tap() {
	local flags file slow=() quick=()

	((${#tap_tests[@]})) || return 0

	# Slow files start first, so that none is left running alone at the end.
	for file in "${tap_tests[@]}"; do
		if grep -q '^# Slow' "$file"; then slow+=("$file"); else quick+=("$file"); fi
	done
	read -ra flags <<<"${PROVE_FLAGS:-}"
	with_test_modules "SYNCPOOL_PG${major}_ROOT=${bindir%/bin}" \
		prove --timer -j$((jobs * files_per_job)) "${flags[@]}" "${slow[@]}" "${quick[@]}" && return

	# A test that dies says why only in its log, which then lacks the plan.
	grep -L '1\.\.[0-9]' "$run"/tmp_check/log/regress_log_* | xargs -r tail -v -n 25
	return 1
}

need_basics
open_workspace test
provide_locales
stage_source
cd "$source"
choose_tests
prepare_extensions
prepare_other_servers
prepare_pgbouncer

failed=()
for server in $(chosen_servers "$debian_major"); do
	prepare_server "$server"
	for release in "${!releases[@]}"; do prepare_release "$release"; done
	new_run_directory
	run_regress || failed+=("pg_regress on $server;")
	run_tap || failed+=("TAP on $server;")
	say "logs: $run/log (pg_regress), $run/tmp_check/log (TAP)"
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "all tests passed"
