# shellcheck shell=bash
#
# PostgreSQL's own source, from Debian's source packages.  Needs common.sh.

# A sources.list for that version, on the mirror that the machine already uses.
# Debian 12 has only 15; the newest release is in sid.
source_list() {
	local options='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]' suite=sid

	[[ $1 != "${debian_major:?}" ]] || suite=bookworm
	apt-get indextargets 'Created-By: Packages' 'Label: Debian' \
		--format "deb-src $options \$(REPO_URI) $suite main" | sort -u
}

# fetch_postgresql_source MAJOR: unpack it, once, and print its directory.  apt
# works on lists of its own here, so the machine's configuration stays as it is.
fetch_postgresql_source() (
	local target=${cache:?}/postgresql/source-$1
	local state=$target.download
	local apt=(apt-get -qq -o Dir::Etc::SourceList="$state/sources.list"
		-o Dir::Etc::SourceParts="$state/parts" -o Dir::State::Lists="$state/lists"
		-o Dir::Cache="$state/cache" -o APT::Sandbox::User="$(id -un)")

	mkdir -p "$cache/postgresql"
	exec 8>"$target.lock"
	flock 8
	if [[ ! -d $target ]]; then
		need_packages bzip2
		say "fetching Debian's source package postgresql-$1 into $target"
		rm -rf "$state"
		mkdir -p "$state"/{parts,lists/partial,cache,unpacked}
		cd "$state" || exit
		[[ $(source_list "$1") ]] || as_root apt-get update -qq >&2
		source_list "$1" >sources.list
		"${apt[@]}" update >&2
		"${apt[@]}" source --download-only --only-source "postgresql-$1" >&2
		tar -x --no-same-owner --strip-components=1 -C unpacked -f ./*.orig.tar.bz2
		mv unpacked "$target"
		rm -rf "$state"
	fi
	echo "$target"
)
