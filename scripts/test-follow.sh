#!/bin/bash
#
# Run PostgreSQL's own regression tests against the source of a migration that
# follows schema changes.

PG=${PG:-18} exec "$(dirname "$0")/test-regression.sh" follow
