#!/bin/bash
#
# Reformat the C and Perl files in place: those in FILES, or else all.

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

need_packages clang-format-14 perltidy
cd "$checkout"
choose_files
((${#c_files[@]} == 0)) || clang-format-14 -i "${c_files[@]}"
((${#perl_files[@]} == 0)) ||
	perltidy --backup-and-modify-in-place --backup-file-extension=/ \
		--standard-error-output "${perl_files[@]}"
