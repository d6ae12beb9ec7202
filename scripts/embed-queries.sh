#!/bin/sh
#
# Usage: embed-queries.sh DIRECTORY
#
# Print a C file with the text of each .sql file below the directory.  Lines of
# comment, indentation and the commands that only psql needs are left out.

set -e
cd "$1"
export LC_ALL=C

echo '#include "c.h"'
echo '#include "common/query.h"'
echo 'const SyncpoolQueryFile syncpool_query_files[] = {'
find . -name '*.sql' | sed 's|^\./||; s|\.sql$||' | sort | while read -r name; do
	printf '{"%s", " "\n' "$name"
	sed -e 's/^[[:space:]]*//' -e '/^--/d' -e '/^$/d' -e '/^\\ir /d' -e '/^\\if :{?/d' \
		-e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/' "$name.sql"
	echo '},'
done
echo '};'
echo 'const int syncpool_query_file_count = lengthof(syncpool_query_files);'
