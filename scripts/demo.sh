#!/bin/bash
#
# Build the extension into a private server and run demo.pl on it.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

need_basics
open_workspace demo
stage_source

for server in $(chosen_servers "$debian_major"); do
	STOP_POINTS=0 prepare_server "$server"
	new_run_directory
	cd "$run"
	with_test_modules perl "$source/scripts/demo.pl" "${TABLES:-1000}" ||
		die "the demo failed; its logs are in $run/tmp_check/log"
	rm -rf "$run"
	say "both clusters are stopped and removed"
done
