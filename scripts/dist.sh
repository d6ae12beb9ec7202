#!/bin/bash
#
# Write the source archive of REV (default HEAD) into OUTPUT (default here).

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

name=pg_syncpool-$(extension_version)
archive=$(realpath "${OUTPUT:-.}")/$name.tar.gz
git -C "$checkout" archive --prefix="$name/" --output="$archive" "${REV:-HEAD}"
echo "$archive"
