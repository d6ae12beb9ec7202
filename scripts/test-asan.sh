#!/bin/bash
#
# Run the main tests and the fuzz test, or TESTS, with the library built for AddressSanitizer and
# UndefinedBehaviorSanitizer.  A finding aborts the server; its log has the report.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

# The suffix keeps these objects and servers apart from ordinary ones.
SANITIZE=1 WORK=${WORK:-test}-asan TESTS=${TESTS:-$main_tests t/*/074*} exec "$checkout/scripts/test.sh"
