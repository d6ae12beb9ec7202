#!/bin/bash
#
# Check what a user gets from the source archive of REV (default HEAD), built
# with PGXS, with Meson and as a Debian package, and from a clone.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

# Show a command's output only if it fails.
quietly() {
	"$@" >"$work/output" 2>&1 || {
		cat "$work/output"
		die "failed: $*"
	}
}

installed_files() {
	find "$1" -type f -not -path '*/share/doc/*' -printf '%P\n' | sort
}

# unpack NAME: change to a fresh copy of the archive's contents.
unpack() {
	mkdir -p "$run/$1/source"
	cd "$run/$1/source"
	tar -x --strip-components=1 -f "$archive"
}

hand_over() {
	((EUID != 0)) || chown -R "$server_user:" "$1"
}

check_versions() {
	say "versions agree"
	unpack versions
	perl -MJSON::PP -0777 -ne '
		BEGIN { $wanted = shift . ".0" }
		$meta = decode_json($_);
		$provided = $meta->{provides}{pg_syncpool};
		exit !($meta->{version} eq $wanted && $provided->{version} eq $wanted
			&& -e $provided->{file})' "$version" META.json ||
		die "META.json does not describe version $version"
	[[ $(dpkg-parsechangelog --show-field Version) == "$version"-* ]] ||
		die "debian/changelog does not start with version $version"
}

# try_out NAME: run a sync and a migration with the files in NAME/root.
try_out() {
	remove_from_server
	cp -r "$run/$1/root/." "$destdir"
	hand_over "$run/$1"
	quietly unprivileged make PG_CONFIG="$bindir/pg_config" PROVE_TESTS='t/*/001*.pl t/*/085*.pl' \
		installcheck
}

check_pgxs() {
	say "PGXS installs, runs a migration and uninstalls"
	unpack pgxs
	quietly make -j"$jobs" PG_CONFIG="$pg_config" DESTDIR="$run/pgxs/root" install
	installed_files "$run/pgxs/root" >"$run/files"
	try_out pgxs
	quietly make PG_CONFIG="$pg_config" DESTDIR="$run/pgxs/root" uninstall
	installed_files "$run/pgxs/root" | diff /dev/null -
}

check_clone() {
	say "a clone installs the same files, and runs a migration"
	git clone --quiet --no-checkout "file://$checkout" "$run/clone/source"
	cd "$run/clone/source"
	git checkout --quiet "$(git -C "$checkout" rev-parse "${REV:-HEAD}")"
	quietly make -j"$jobs" PG_CONFIG="$pg_config" DESTDIR="$run/clone/root" install
	installed_files "$run/clone/root" | diff "$run/files" -
	try_out clone
}

check_meson() {
	local first_test=(t/*/001*.pl)

	say "Meson installs the same files, and its tests run"
	unpack meson
	remove_from_server
	quietly meson setup build -Dpg_config="$bindir/pg_config"
	quietly meson compile -C build -j"$jobs"
	quietly meson install -C build --destdir "$run/meson/root"
	installed_files "$run/meson/root$destdir" | diff "$run/files" -

	quietly meson install -C build
	hand_over "$run/meson"
	quietly unprivileged meson test -C build --no-rebuild --print-errorlogs \
		"$(basename "${first_test[0]}" .pl)" regress
}

check_debian() {
	say "the Debian package holds the same files, and runs a migration"
	unpack debian
	quietly dpkg-buildpackage --build=binary --no-sign --jobs="$jobs"
	dpkg-deb --extract ../"postgresql-$major-syncpool_"*.deb "$run/debian/root"
	installed_files "$run/debian/root" | diff "$run/files" -
	try_out debian
}

remove_from_server() {
	sed "s|^|$destdir/|" "$run/files" | xargs --delimiter='\n' rm -f
}

need_basics
need_packages git meson build-essential debhelper fakeroot postgresql-server-dev-all
open_workspace packages
provide_server "$debian_major"
new_run_directory

# Meson builds against the private server, whose pg_config looks for headers here.
ln -sfn /usr/include "$destdir/usr/include"

version=$(extension_version)
archive=$(OUTPUT=$run "$checkout/scripts/dist.sh")
check_versions
check_pgxs
check_clone
check_meson
check_debian
say "all packages are in order: $run"
