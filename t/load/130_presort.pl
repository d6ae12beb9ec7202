# The presort gives the order of ORDER BY, so that the server's sort only has to check it

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $node = new_subscriber(conf => 'autovacuum = off');
plan skip_all => 'needs stop points' unless has_stop_points($node);

# Short words from few letters, so that many differ only in case, accents or punctuation.
sql($node, <<~'SQL');
	CREATE FUNCTION syncpool_test_presort(regclass) RETURNS tid[] AS 'pg_syncpool' LANGUAGE C;
	CREATE EXTENSION citext;
	CREATE FUNCTION word(letters text, longest int) RETURNS text LANGUAGE sql AS $$
		SELECT coalesce(string_agg(substr(letters, 1 + floor(random() * length(letters))::int, 1), ''), '')
		FROM generate_series(1, (random() * longest)::int) $$;
	SELECT setseed(0.5);
	CREATE TABLE t AS SELECT g AS id, nullif(r % 5, 0) AS few,
		word('aAcChHiI z-_.9' || chr(9), 5) AS plain,
		word(U&'aAeEs\00E9\00C9\00DF\00E6\010D\0430\0416\03B1\4E2D\6587\+01F600 ', 4) AS accented,
		'https://example.org/' || repeat('a/', 60 * (g % 3)) || word('abAB/', 9) AS url,
		nullif(word('aAb', 2), '') AS status, word('aB ' || chr(9), 4)::char(4) AS padded,
		word('aAbB-', 4)::citext AS caseless,
		CASE r % 50 WHEN 0 THEN 'NaN' WHEN 1 THEN '-Infinity' WHEN 2 THEN 1.0 WHEN 3 THEN 1.00
			WHEN 4 THEN 1e30 + r ELSE r / 7.0 END AS amount,
		CASE r % 50 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' WHEN 2 THEN '-0' WHEN 3 THEN 0
			ELSE r / 7::float8 END AS ratio,
		'10.0.0.0'::inet + r AS address, make_interval(0, r % 3, 0, r % 61) AS span,
		md5(r::text)::uuid AS uuid, time '12:00' + r * interval '1 s' AS clock
	FROM (SELECT g, (random() * 2e4 - 1e4)::int r FROM generate_series(1, 3000) g) s;
	SQL

sub ordered_ok
{
	my ($keys) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(sql($node, <<~"SQL"), 't', $keys);
		BEGIN;
		CREATE INDEX i ON t ($keys);
		SELECT syncpool_test_presort('i') = array_agg(ctid ORDER BY $keys, ctid) FROM t;
		ROLLBACK;
		SQL
}

ordered_ok($_)
  for 'amount', 'amount DESC, few NULLS FIRST', 'ratio, id DESC', '(ratio::float4) DESC', 'address',
  'uuid DESC', 'clock', 'few DESC NULLS LAST, span, ratio', 'padded COLLATE "C", few';

my @collations = create_collations($node);
for my $collation (@collations)
{
	ordered_ok(s/%/COLLATE $collation/gr)
	  for 'plain %', 'accented % DESC', 'url %', 'status % NULLS FIRST, amount',
	  'few, status % DESC, plain %', 'lower(accented) %', 'padded %, few';
}
ordered_ok("caseless COLLATE $_, few") for grep { /^(libc|icu)_en$/ } @collations;

done_testing();
