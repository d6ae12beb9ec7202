# shellcheck shell=bash disable=SC2034
#
# What the scripts in this directory share.  Nothing is built in the checkout
# or installed into a server that the machine already has.  Everything goes
# under $SYNCPOOL_CACHE:
#
#   postgresql/                  PostgreSQL's source, and builds with assertions
#   locales/                     the C library's locales that tests and benchmarks use
#   work/$WORK/source/           a copy of the checkout that any user can read
#   work/$WORK/18/build/         object files
#   work/$WORK/18/server/        a private copy of the server, with the extension
#   work/$WORK/18/run/           clusters and logs of the latest run

set -euo pipefail
shopt -s nullglob inherit_errexit
umask 022

# Variables given to the outer make must not reach the builds started here.
unset MAKEFLAGS MAKELEVEL MFLAGS

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${SYNCPOOL_CACHE:-/var/tmp/pg_syncpool-$EUID}
jobs=${JOBS:-2}

# The tests worth repeating on every version and in slow builds.
main_tests='t/*/001* t/*/002*'

debian_major=15
debian_home=/usr/lib/postgresql/$debian_major
test_modules=$debian_home/lib/pgxs/src/test/perl

# Servers refuse to run as root.  This user cannot reach any real cluster.
server_user=nobody

say() { echo "== $*" >&2; }

die() {
	echo "error: $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

extension_version() {
	sed -n "s/^default_version = '\(.*\)'/\1/p" "$checkout/pg_syncpool.control"
}

is_installed() {
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

apt_install() {
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
		-o DPkg::Lock::Timeout=300 --no-install-recommends "$@" >/dev/null
}

# Debian's server package creates and starts a cluster unless told not to.
install_without_cluster() (
	local override=/etc/postgresql-common/createcluster.d/pg_syncpool.conf

	apt_install postgresql-common
	as_root mkdir -p "${override%/*}"
	trap 'as_root rm -f "$override"' EXIT
	echo 'create_main_cluster = false' | as_root tee "$override" >/dev/null
	apt_install "$@"
)

# need_packages PACKAGE...: install the Debian packages that are missing.
need_packages() {
	local package missing=()

	for package; do
		is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	command -v apt-get >/dev/null ||
		die "this script needs Debian 12; elsewhere use \"make install installcheck\""

	say "installing Debian packages: ${missing[*]}"
	as_root apt-get update -qq
	if [[ " ${missing[*]} " == *" postgresql-$debian_major "* ]]; then
		install_without_cluster "${missing[@]}"
	else
		apt_install "${missing[@]}"
	fi
}

need_basics() {
	need_packages gcc libc6-dev make rsync libipc-run-perl libkrb5-dev \
		"postgresql-$debian_major" "postgresql-server-dev-$debian_major"
}

open_cache() {
	mkdir -p "$cache"
	[[ -O $cache && ! -L $cache ]] ||
		die "$cache is not a directory of yours; set SYNCPOOL_CACHE"
}

# Compile locales into the cache, where "unprivileged" has programs look for them.
# Czech sorts some pairs of letters as one.
provide_locales() (
	local name

	mkdir -p "$cache/locales"
	exec 8>"$cache/locales.lock"
	flock 8
	for name in en_US cs_CZ; do
		[[ ! -e $cache/locales/$name.UTF-8/LC_COLLATE ]] || continue
		need_packages locales
		localedef --inputfile="$name" --charmap=UTF-8 "$cache/locales/$name.UTF-8"
	done
)

# open_workspace DEFAULT_NAME: set $work and $source, and keep other runs out.
open_workspace() {
	local name=${WORK:-$1}

	[[ $name =~ ^[A-Za-z0-9][A-Za-z0-9_.-]*$ ]] ||
		die "WORK must be a plain name, not \"$name\""
	open_cache
	work=$cache/work/$name
	source=$work/source
	mkdir -p "$work"
	exec 9>"$work/lock"
	if ! flock -n 9; then
		say "waiting for another run in $work (WORK=name selects another directory)"
		flock 9
	fi
}

# Copy the checkout to $source; with REV, the extension itself comes from that
# commit.  Files are compared by content, so make rebuilds only what differs.
stage_source() {
	local sync=(rsync --recursive --links --checksum --delete --perms '--chmod=a+rX,u+w')
	local product=(/Makefile /src /include '/pg_syncpool--*.sql' /pg_syncpool.control)
	local skip=(--exclude=/.git --exclude-from="$checkout/.gitignore")

	if [[ -z ${REV:-} ]]; then
		"${sync[@]}" "${skip[@]}" "$checkout/" "$source"
		return
	fi
	rm -rf "$work/revision"
	mkdir "$work/revision"
	git -C "$checkout" archive "$REV" | tar -x -C "$work/revision"
	"${sync[@]}" "${skip[@]}" "${product[@]/#/--exclude=}" "$checkout/" "$source"
	"${sync[@]}" "${product[@]/#/--include=}" --exclude='/*' "$work/revision/" "$source"
}

# Set $c_files, $perl_files and $shell_files to those in FILES, or else to all.
choose_files() {
	local file

	c_files=() perl_files=() shell_files=()
	for file in ${FILES:-src/*.[ch] src/*/*.[ch] include/*.h include/*/*.h bench/*.c \
		t/*/*.pl t/lib/*.pm t/lib/*/*.pm scripts/*.p[lm] scripts/*.sh .ci/run}; do
		case $file in
		*.[ch]) c_files+=("$file") ;;
		*.p[lm]) perl_files+=("$file") ;;
		*.sh | .ci/run) shell_files+=("$file") ;;
		esac
	done
}

# The servers asked for: major versions or paths of pg_config.
chosen_servers() {
	echo "${PG:-${PG_CONFIG:-$1}}"
}

# can_provide SERVER: is it here, or can it be installed?
can_provide() {
	[[ $1 != [0-9][0-9] || $1 == "$debian_major" || -e $work/$1/server/.complete ]] ||
		command -v micromamba >/dev/null
}

# conda-forge's builds cannot be moved, so each workspace installs its own.
install_conda_server() {
	local prefix=$tree/server

	[[ ! -e $prefix/.complete ]] || return 0
	say "installing PostgreSQL $1 from conda-forge into $prefix"
	rm -rf "$prefix" "$tree/build"
	flock "$cache" micromamba create --quiet --yes --prefix "$prefix" \
		--override-channels --channel conda-forge "postgresql=$1" >&2
	touch "$prefix/.complete"
}

# Copy the server of $pg_config to $destdir.  PostgreSQL finds its files
# relative to the executable, so the copy only has to keep the same shape.
copy_server() {
	local dirs dir stamp

	mapfile -t dirs < <("$pg_config" --bindir --pkglibdir --sharedir)
	stamp=$(stat -c '%n %Y' "${dirs[0]}/postgres" "${dirs[1]}" "${dirs[2]}/extension")
	[[ $stamp != "$(cat "$tree/stamp" 2>/dev/null)" ]] || return 0

	rm -rf "$destdir" "$tree/build"
	for dir in "${dirs[@]}"; do
		mkdir -p "$destdir$dir"
		rsync --archive --copy-unsafe-links --chmod=a+rX --exclude=/bitcode \
			"$dir/" "$destdir$dir"
	done
	[[ $("$destdir${dirs[0]}/pg_config" --pkglibdir) == "$destdir"/* ]] ||
		die "a copy of the server in ${dirs[0]} still uses the original's files;" \
			"for a conda-forge build give its major version, as in PG=18"
	echo "$stamp" >"$tree/stamp"
}

# provide_server SERVER: make a private server under $tree.  Sets $tree, $major,
# $pg_config (to build with), $destdir (to install with) and $bindir (to run).
provide_server() {
	can_provide "$1" ||
		die "PostgreSQL $1 comes from conda-forge and needs micromamba on the PATH." \
			"Install that, name a server with PG_CONFIG, or use PG=$debian_major."

	tree=$work/$1
	destdir=$tree/server
	case $1 in
	"$debian_major") pg_config=$debian_home/bin/pg_config ;;
	[0-9][0-9])
		pg_config=$tree/server/bin/pg_config
		destdir=
		;;
	*)
		pg_config=$(command -v "$1") || die "\"$1\" is neither a major version nor a pg_config"
		tree=$work/other-$("$pg_config" --bindir | cksum | cut -d' ' -f1)
		destdir=$tree/server
		;;
	esac

	mkdir -p "$tree"
	if [[ $destdir ]]; then copy_server; else install_conda_server "$1"; fi
	major=$("$pg_config" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
	bindir=$destdir$("$pg_config" --bindir)
}

# available_servers SERVER...: those that can be provided.
available_servers() {
	local server

	for server; do
		if can_provide "$server"; then
			echo "$server"
		else
			say "leaving out PostgreSQL $server, which needs micromamba on the PATH"
		fi
	done
}

# The directory with what conda-forge's headers include and Debian 12 lacks.
missing_headers() {
	mkdir -p "$work/include"
	[[ -e $work/include/xlocale.h ]] || echo '#include <locale.h>' >"$work/include/xlocale.h"
	echo "$work/include"
}

# build_extension DIRECTORY COMPILER_FLAGS [MAKE_ARGUMENT...]
build_extension() {
	local dir=$1 flags=$2 cc cflags

	shift 2
	cc=$("$pg_config" --cc)
	if [[ $cc == *conda* ]]; then
		# These builds name a compiler and a warning that Debian 12 does not have.
		cc="gcc -g -idirafter $(missing_headers)"
		cflags=$("$pg_config" --cflags)
		set -- CFLAGS="${cflags/-Wmissing-variable-declarations/}" "$@"
	fi
	mkdir -p "$dir"
	make --silent --no-print-directory -j"$jobs" -C "$dir" -f "$source/Makefile" \
		PG_CONFIG="$pg_config" CC="$cc $flags" "$@" >&2
}

# A sanitized library only loads into a process that starts with ASan's runtime.
preload_sanitizer() {
	[[ ! -e $bindir/postgres.plain ]] || return 0

	# Start the runtime before other libraries' constructors: if one of them
	# sets it off from within a locale function, setlocale() hangs later.
	echo 'int nothing;' | gcc -fsanitize=address -shared -fPIC -Wl,-z,initfirst \
		-o "$tree/asan-first.so" -x c -

	# The server keeps this script's name, by which "pg_ctl restart" starts it again.
	mv "$bindir/postgres" "$bindir/postgres.plain"
	cat >"$bindir/postgres" <<-EOF
		#!/bin/bash
		export LD_PRELOAD=$(gcc -print-file-name=libasan.so):$tree/asan-first.so
		export ASAN_OPTIONS=detect_leaks=0:abort_on_error=1
		export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
		exec -a "\$0" "\$0.plain" "\$@"
	EOF
	chmod +x "$bindir/postgres"
}

# prepare_server SERVER: provide it, with the extension if it is new enough.
prepare_server() {
	local flags=

	provide_server "$1"
	((major >= 15)) || return 0
	say "building for $("$pg_config" --version)"
	if [[ ${SANITIZE:-} ]]; then
		flags='-fsanitize=address,undefined -fno-sanitize-recover=all'
		preload_sanitizer
	fi
	build_extension "$tree/build" "$flags" STOP_POINTS="${STOP_POINTS:-1}" \
		DESTDIR="$destdir" install
}

# Set $run to an empty directory that the servers' user can write to.
new_run_directory() {
	run=$tree/run
	rm -rf "$run"
	mkdir -p "$run" "$cache/ports"
	((EUID != 0)) || chown "$server_user:" "$run" "$cache/ports"
}

# unprivileged [NAME=VALUE...] COMMAND...: run it with the private server first
# on the PATH, and with no PG* variable that could point at another one.
unprivileged() {
	local name become=() environment=()

	((EUID != 0)) || become=(setpriv --reuid="$server_user" \
		--regid="$(id -g "$server_user")" --clear-groups)
	for name in "${!SYNCPOOL_@}" "${!PG_TEST_@}"; do
		environment+=("$name=${!name}")
	done
	"${become[@]}" env -i HOME="$run" LANG=C.UTF-8 LOCPATH="$cache/locales" \
		TERM="${TERM:-dumb}" \
		PATH="$bindir:/usr/local/bin:/usr/bin:/bin" "${environment[@]}" "$@" 9>&-
}

pg_regress_path() {
	echo "$destdir$("$pg_config" --pkglibdir)/pgxs/src/test/regress/pg_regress"
}

# with_test_modules [NAME=VALUE...] COMMAND...: as unprivileged, for programs
# that use PostgreSQL::Test.  Its releases differ in the variables they read.
with_test_modules() {
	unprivileged TESTDIR="$run" TESTDATADIR="$run/tmp_check" TESTLOGDIR="$run/tmp_check/log" \
		PG_TEST_PORT_DIR="$cache/ports" PG_REGRESS="$(pg_regress_path)" \
		PERL5LIB="$test_modules:$source/t/lib" "$@"
}
