#!/bin/bash
#
# Build PostgreSQL's own regression database on Debian's server, and migrate it
# to each chosen server with the program pg_syncpool.  An argument names another
# script than regression.pl to do that.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/postgresql-source.sh
. "$checkout/scripts/postgresql-source.sh"

# build_libraries SOURCES DIRECTORY: those of the regression tests, for the current server.
build_libraries() {
	local file

	say "building the libraries of PostgreSQL's regression tests"
	mkdir -p "$2"
	for file in src/test/regress/regress.c contrib/spi/{autoinc,refint}.c; do
		gcc -O1 -shared -fPIC -D_GNU_SOURCE -DREFINT_VERBOSE -I"$("$pg_config" --includedir-server)" \
			-I"$("$pg_config" --includedir)" -idirafter "$(missing_headers)" \
			-o "$2/$(basename "$file" .c).so" "$1/$file"
	done
}

need_basics
open_workspace regression
stage_source

provide_server "$debian_major"
source_root=${bindir%/bin}
source_pg_regress=$(pg_regress_path)
sources=$(fetch_postgresql_source "$debian_major")

build_libraries "$sources" "$work/regress"

failed=()
for server in $(chosen_servers "$(available_servers 15 18)"); do
	prepare_server "$server"
	[[ ${1:-} != follow ]] || build_libraries "$(fetch_postgresql_source "$major")" "$work/regress-target"
	new_run_directory
	cd "$run"
	# shellcheck disable=SC2086 # PROVE_FLAGS is a list
	with_test_modules "SYNCPOOL_PG${debian_major}_ROOT=$source_root" prove ${PROVE_FLAGS:-} \
		"$source/scripts/${1:-regression}.pl" :: "$source_pg_regress" "$sources/src/test/regress" \
		"$work/regress" || failed+=("$server")
	say "logs: $run/tmp_check/log"
done
((${#failed[@]} == 0)) || die "failed on: ${failed[*]}"
say "all tests passed"
