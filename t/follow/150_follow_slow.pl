# A schema change that takes longer on the target than the source waits for an answer.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

deploy($m, <<~'SQL');
	CREATE TABLE one AS SELECT 1 AS x; CREATE TABLE many (id int PRIMARY KEY, padding text);
	CREATE FUNCTION slow(int) RETURNS boolean IMMUTABLE LANGUAGE sql
		AS $$SELECT true FROM pg_sleep(CASE session_user WHEN 'app' THEN 0 ELSE 3 END)$$
	SQL
cli_ok($m, 'migrate', 0, qr/2 of 2 tables ready/, 'migrate');
admin($m, 'source', q{ALTER SYSTEM SET wal_sender_timeout = '1s'; SELECT pg_reload_conf()});

# More follows in its transaction than the socket holds.
followed_ok($m, 'a slow change', <<~'SQL');
	CREATE INDEX ON one (slow(x));
	INSERT INTO many SELECT g, repeat('x', 1000) FROM generate_series(1, 5000) g
	SQL
unlike(
	PostgreSQL::Test::Utils::slurp_file($m->{source}->logfile),
	qr/replication timeout/,
	'the WAL sender has waited');

done_testing();
