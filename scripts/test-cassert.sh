#!/bin/bash
#
# Run the tests on servers with assertions.  A major version in PG (15 or 18) is
# built from source, once; a pg_config names such a build that already exists.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/postgresql-source.sh
. "$checkout/scripts/postgresql-source.sh"

# build_server MAJOR: print the path of its pg_config.
build_server() (
	local prefix=$cache/postgresql/cassert-$1 sources

	sources=$(fetch_postgresql_source "$1")
	exec 8>"$prefix.lock"
	flock 8
	if [[ ! -e $prefix/.complete ]]; then
		need_packages bison flex libicu-dev pkgconf zlib1g-dev
		say "building PostgreSQL $1 with assertions; this takes minutes (log: $prefix.log)"
		mkdir -p "$prefix.build"
		cd "$prefix.build"
		{
			"$sources/configure" --prefix="$prefix" --enable-cassert --enable-debug \
				--with-icu --without-readline CFLAGS=-Og
			make -j"$jobs" world-bin
			make install-world-bin
		} >"$prefix.log" 2>&1
		touch "$prefix/.complete"
		rm -rf "$prefix.build"
	fi
	echo "$prefix/bin/pg_config"
)

need_basics
open_cache

servers=()
for server in $(chosen_servers "$debian_major"); do
	[[ $server != [0-9][0-9] ]] || server=$(build_server "$server")
	grep -q '^#define USE_ASSERT_CHECKING' "$("$server" --includedir-server)/pg_config.h" ||
		die "the server of $server was built without assertions"
	servers+=("$server")
done
PG=${servers[*]} WORK=${WORK:-cassert} exec "$checkout/scripts/test.sh"
