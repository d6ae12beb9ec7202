#!/bin/bash
#
# Run the static checks: those in CHECKS, or else all.  Every check runs even
# if an earlier one failed.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

# Set $cppflags for tools that read the C files without make.
set_cppflags() {
	cppflags=(-D_GNU_SOURCE -DSYNCPOOL_STOP_POINTS -DUSE_ASSERT_CHECKING
		"-DSYNCPOOL_VERSION=\"$(extension_version)\"" -Iinclude
		-isystem "$("$pg_config" --includedir-server)"
		-isystem "$("$pg_config" --pkgincludedir)/internal"
		-isystem "$("$pg_config" --includedir)" -idirafter "$(missing_headers)")
}

check_format() {
	need_packages clang-format-14
	((${#c_files[@]} == 0)) || clang-format-14 --dry-run --Werror "${c_files[@]}"
}

# No warnings, with and without stop points, and no stray exported symbol.
check_build() {
	local server stop_points

	for server in "${servers[@]}"; do
		provide_server "$server"
		for stop_points in 0 1; do
			say "PostgreSQL $major, STOP_POINTS=$stop_points"
			build_extension "$tree/strict-$stop_points" -Werror STOP_POINTS="$stop_points" all
		done
		if nm --dynamic --defined-only --format=just-symbols "$tree/strict-0/pg_syncpool.so" |
			grep -Ev '^(_PG_init|Pg_magic_func|pg_finfo_.*|syncpool_.*)$'; then
			die "the library exports the symbols above"
		fi

		# The version script hides these, but a linker without one would not.
		if find "$tree/strict-1" -name '*.o' -not -path '*/src/cli/*' -exec \
			nm --extern-only --defined-only --format=just-symbols {} + |
			grep -Eiv '^(_PG_init|Pg_magic_func|pg_finfo_.*|syncpool.*)$'; then
			die "the symbols above need the prefix \"syncpool\", or \"static\""
		fi
	done
}

# No circles between files, and folders in order.  The build with stop points has
# every call.
check_calls() {
	local server

	need_packages python3
	for server in "${outer_servers[@]}"; do
		provide_server "$server"
		build_extension "$tree/strict-1" -Werror STOP_POINTS=1 all
		python3 scripts/calls.py "$tree/strict-1"
	done
}

# Each header compiles after postgres.h alone.
check_headers() {
	local server file

	for server in "${outer_servers[@]}"; do
		provide_server "$server"
		set_cppflags
		for file in "${c_files[@]}"; do
			[[ $file != *.h ]] ||
				gcc -Werror -fsyntax-only "${cppflags[@]}" -include postgres.h \
					-include "$file" -x c /dev/null
		done
	done
}

# check_files INPUT CHECK FILE...: run the function CHECK on each file, $jobs at a
# time.  INPUT prints all that its outcome depends on, so a pass is remembered.
check_files() {
	local input=$1 check=$2 file stamp stamps=()

	shift 2
	mkdir -p "$work/passed"
	for file; do
		stamp=$work/passed/$({ cat scripts/lint.sh && "$input" "$file"; } | sha1sum | cut -c-40)
		stamps+=("$stamp")
		[[ ! -e $stamp ]] || continue
		while (($(jobs -pr | wc -l) >= jobs)); do wait -n || true; done
		{ "$check" "$file" && touch "$stamp"; } &
	done
	wait
	for stamp in "${stamps[@]}"; do
		[[ -e $stamp ]] || return 1
	done
}

tidy_input() { cat .clang-tidy "$1" && gcc -E "${cppflags[@]}" "$1"; }
tidy_file() { clang-tidy-14 --quiet "$1" -- -fno-caret-diagnostics "${cppflags[@]}"; }

# Only src/server has code that the newest server does not compile.
check_tidy() {
	local server pattern files

	need_packages clang-tidy-14
	for server in "${outer_servers[@]}"; do
		provide_server "$server"
		set_cppflags
		[[ $server == "${servers[-1]}" ]] && pattern='\.c$' || pattern='^src/server/'
		mapfile -t files < <(printf '%s\n' "${c_files[@]}" | grep "$pattern")
		check_files tidy_input tidy_file "${files[@]}"
	done
}

perl_input() { cat .perltidyrc .perlcriticrc "$1"; }
perl_file() {
	perltidy --standard-output --standard-error-output "$1" | diff -u "$1" - &&
		perlcritic --quiet "$1"
}

check_perl() {
	need_packages perltidy libperl-critic-perl
	check_files perl_input perl_file "${perl_files[@]}"
}

check_python() {
	need_packages mypy python3-typeshed
	/usr/bin/mypy --strict --no-error-summary --cache-dir="$work/mypy" bench scripts/*.py
}

check_shell() {
	need_packages shellcheck
	((${#shell_files[@]} == 0)) || shellcheck --external-sources "${shell_files[@]}"
}

need_basics
open_workspace lint
stage_source
cd "$source"
choose_files

read -ra servers <<<"$(chosen_servers "$(available_servers 15 16 17 18 | xargs)")"

# The first and the last between them compile nearly every conditional branch.
mapfile -t outer_servers < <(printf '%s\n' "${servers[0]}" "${servers[-1]}" | uniq)

failed=()
for check in ${CHECKS:-format build calls headers tidy perl python shell}; do
	declare -F "check_$check" >/dev/null || die "there is no check \"$check\""
	say "checking: $check"

	# Testing the status directly would switch off "set -e" inside the check.
	set +e
	(
		set -e
		"check_$check"
	)
	status=$?
	set -e
	((status == 0)) || failed+=("$check")
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]} (\"make format\" repairs layout)"
say "all checks passed"
