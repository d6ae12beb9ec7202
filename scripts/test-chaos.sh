#!/bin/bash
#
# Run the chaos tests at full length.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

work=$cache/work/${WORK:=chaos}
PG=$(chosen_servers "$(available_servers 15 18)") WORK=$WORK TESTS=${TESTS:-t/*/096* t/*/148* t/*/183*} \
	SYNCPOOL_CHAOS_EVENTS=${SYNCPOOL_CHAOS_EVENTS:-2000} exec "$checkout/scripts/test.sh"
