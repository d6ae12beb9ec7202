#!/bin/bash
#
# Provide the servers and the peers, and run the benchmark in bench/.
# CONTRIBUTING.md lists the variables.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/postgresql-source.sh
. "$(dirname "$0")/postgresql-source.sh"

read -ra peers <<<"${PEERS-syncpool-1 syncpool-2 one-snapshot stream bare core pglogical pgcopydb 1.0 sync resync}"
read -ra workloads <<<"${WORKLOADS:-}"
release=7d42782 # 1.0
chart=${SVG:+$(realpath "$SVG")}

need_basics
need_packages python3 python3-psycopg2
[[ ${peers[*]} != *pglogical* ]] || need_packages "postgresql-$debian_major-pglogical"

# release_bindir SERVER: build release 1.0 in a workspace of its own.
release_bindir() (
	WORK=${WORK:-bench}-1.0 open_workspace bench
	REV=$release stage_source
	STOP_POINTS=0 prepare_server "$1" >&2
	echo "$bindir"
)

open_workspace bench
provide_locales
stage_source
gcc -O2 -Wall -D_GNU_SOURCE -o "$work/relay" "$source/bench/relay.c"
provide_server "$debian_major"
peer_bindir=$bindir
pgcopydb=
[[ ${peers[*]} != *pgcopydb* ]] || pgcopydb=$(provide_pgcopydb)
pgbouncer=
[[ ${workloads[*]:-pooler} != *pooler* ]] || pgbouncer=$(provide_pgbouncer)

for server in $(chosen_servers "$debian_major"); do
	STOP_POINTS=0 prepare_server "$server"
	old_bindir=$bindir
	if [[ ${peers[*]} == *1.0* ]]; then
		old_bindir=$(release_bindir "$server")
	fi
	new_run_directory
	cd "$run"
	[[ -z $pgcopydb ]] || ln -sf "$pgcopydb" "$bindir"
	[[ -z $pgbouncer ]] || ln -sf "$pgbouncer" "$bindir"
	say "on PostgreSQL $major, but pglogical on $debian_major; logs: $run"
	unprivileged /usr/bin/python3 -B "$source/bench/main.py" --bindir="$bindir" \
		--peer-bindir="$peer_bindir" --release-bindir="$old_bindir" \
		--relay="$work/relay" --directory="$run" \
		--workloads "${workloads[@]}" --peers "${peers[@]}" --runs="${RUNS:-3}" \
		--cap="${CAP:-120}" --once-over="${ONCE_OVER:-inf}" \
		--scale="${SCALE:-1}" --settings="${SETTINGS:-}"
	[[ -z $chart ]] || cp "$run/chart.svg" "$chart"
done
