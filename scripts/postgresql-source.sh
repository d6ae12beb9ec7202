# shellcheck shell=bash
#
# PostgreSQL's own source, PgBouncer's and pgcopydb's, from Debian's source packages.
# Needs common.sh.

# source_list SUITE: a sources.list, on the mirror that the machine already uses.
source_list() {
	local options='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'

	apt-get indextargets 'Created-By: Packages' 'Label: Debian' \
		--format "deb-src $options \$(REPO_URI) $1 main" | sort -u
}

# fetch_source PACKAGE SUITE DIRECTORY: unpack it there, once.  apt works on
# lists of its own here, so the machine's configuration stays as it is.
fetch_source() (
	local target=$3
	local state=$target.download
	local apt=(apt-get -qq -o Dir::Etc::SourceList="$state/sources.list"
		-o Dir::Etc::SourceParts="$state/parts" -o Dir::State::Lists="$state/lists"
		-o Dir::Cache="$state/cache" -o APT::Sandbox::User="$(id -un)")

	mkdir -p "${target%/*}"
	exec 8>"$target.lock"
	flock 8
	if [[ ! -d $target ]]; then
		need_packages bzip2
		say "fetching Debian's source package $1 into $target"
		rm -rf "$state"
		mkdir -p "$state"/{parts,lists/partial,cache,unpacked}
		cd "$state" || exit
		[[ $(source_list "$2") ]] || as_root apt-get update -qq >&2
		source_list "$2" >sources.list
		"${apt[@]}" update >&2
		"${apt[@]}" source --download-only --only-source "$1" >&2
		tar -x --no-same-owner --strip-components=1 -C unpacked -f ./*.orig.tar.{bz2,gz}
		mv unpacked "$target"
		rm -rf "$state"
	fi
)

# fetch_postgresql_source MAJOR: print its directory.  Debian 12 has only 15; the
# newest release is in sid.
fetch_postgresql_source() {
	local target=${cache:?}/postgresql/source-$1 suite=sid

	[[ $1 != "${debian_major:?}" ]] || suite=bookworm
	fetch_source "postgresql-$1" "$suite" "$target"
	echo "$target"
}

# Print the path of a PgBouncer that passes replication connections, which
# Debian 12's does not.  It is built once, from Debian 13's source.
provide_pgbouncer() (
	local target=${cache:?}/pgbouncer/source

	fetch_source pgbouncer trixie "$target"
	exec 8>"$target.lock"
	flock 8
	if [[ ! -x $target/pgbouncer ]]; then
		need_packages libevent-dev pkgconf
		say "building PgBouncer (log: $target.log)"
		cd "$target" || exit
		{
			./configure --without-openssl --without-cares CFLAGS=-O0
			make -j"${jobs:?}" pgbouncer
		} >"$target.log" 2>&1
	fi
	echo "$target/pgbouncer"
)

# Print the path of the newest pgcopydb that Debian has.  It is built once, and
# links with the libraries that the server was built with.
provide_pgcopydb() (
	local target=${cache:?}/pgcopydb/source
	local program=$target/src/bin/pgcopydb/pgcopydb

	fetch_source pgcopydb sid "$target"
	exec 8>"$target.lock"
	flock 8
	if [[ ! -x $program ]]; then
		need_packages libgc-dev libncurses-dev libpq-dev liblz4-dev libzstd-dev libpam0g-dev \
			libreadline-dev libselinux1-dev libssl-dev libxml2-dev libxslt1-dev zlib1g-dev
		say "building pgcopydb (log: $target.log)"
		make -C "$target" -j"${jobs:?}" PG_CONFIG="${debian_home:?}/bin/pg_config" bin \
			>"$target.log" 2>&1
	fi
	say "$("$program" --version 2>/dev/null | sed -n 1p)"
	echo "$program"
)
