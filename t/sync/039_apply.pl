# Catch-up applies row changes as core's apply worker does.  On 15 that is the
# work of src/apply/row.c.
#
# Two databases get the same changes: "core" once its tables are ready, and
# "postgres" while the pool is still copying.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => 'max_sync_workers_per_subscription = 1');
sql($sub, 'CREATE DATABASE core');

my @tables = qw(wide keyless tree);

sql($pub, <<~'SQL');
	CREATE TABLE wide (id int PRIMARY KEY, n int, big text, list int[]);
	ALTER TABLE wide ALTER big SET STORAGE EXTERNAL;
	CREATE TABLE keyless (n int, note text);
	ALTER TABLE keyless REPLICA IDENTITY FULL;
	CREATE TABLE tree (id int PRIMARY KEY, big text, n int);
	ALTER TABLE tree ALTER big SET STORAGE EXTERNAL;
	SQL

sql($sub, <<~'SQL', db => $_) for qw(postgres core);
	CREATE TABLE wide (
		gone int, list int[], big text, n int, id int PRIMARY KEY,
		extra text DEFAULT repeat('d', 3), twice int GENERATED ALWAYS AS (2 * n) STORED);
	ALTER TABLE wide DROP gone;
	CREATE INDEX ON wide (twice);
	CREATE TABLE keyless (note text, n int);

	CREATE TABLE tree (n int, id int PRIMARY KEY, big text, extra int DEFAULT 7)
		PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (100);
	CREATE TABLE high (gone int, extra int, big text, id int NOT NULL, n int)
		PARTITION BY RANGE (id);
	ALTER TABLE high DROP gone;
	CREATE TABLE higher (id int NOT NULL, extra int, n int, big text);
	ALTER TABLE high ATTACH PARTITION higher DEFAULT;
	ALTER TABLE tree ATTACH PARTITION high DEFAULT;

	CREATE TABLE fired (step serial, event text);
	CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO public.fired (event)
		VALUES (concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME, md5(OLD::text), md5(NEW::text)));
		RETURN CASE WHEN NEW.n = 13 THEN NULL WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
	END $$;
	SELECT format('CREATE TRIGGER %2$s %3$s ON %1$s FOR EACH ROW EXECUTE FUNCTION record();'
		'ALTER TABLE %1$s ENABLE REPLICA TRIGGER %2$s', tab, name, event)
	FROM unnest('{wide,low,higher}'::text[]) tab, (VALUES
		('early', 'BEFORE INSERT OR UPDATE OR DELETE'),
		('late', 'AFTER INSERT OR UPDATE OR DELETE'),
		('of_big', 'AFTER UPDATE OF big')) t (name, event) \gexec
	CREATE TRIGGER local_only BEFORE INSERT ON wide FOR EACH ROW EXECUTE FUNCTION record();
	SQL

sub contents
{
	my ($db) = @_;
	my $rows =
	  join('', map { "SELECT tableoid::regclass, md5(t::text) FROM $_ t ORDER BY 2;" } @tables);

	return sql($sub, <<~"SQL", db => $db);
		$rows
		SELECT event FROM fired WHERE event !~ 'wide' ORDER BY step;
		SELECT event FROM fired WHERE event ~ 'wide' ORDER BY step;
		SET enable_seqscan = off;
		SELECT id, twice, extra FROM wide WHERE twice > 0 ORDER BY id;
		SQL
}

# Returns once the snapshot is taken.  The rate limit then holds up the copy.
sub start_slow_copy
{
	my ($with) = @_;

	sql($sub, 'ALTER SYSTEM SET syncpool.max_rate = 1; SELECT pg_reload_conf()');
	subscribe($pub, $sub, with => $with);
	wait_sql($sub,
		'SELECT sum(bytes_copied) > 0 AND bool_and(pid IS NOT NULL) FROM syncpool.tables');
	return;
}

sub finish_copy
{
	sql($sub, 'ALTER SYSTEM RESET syncpool.max_rate; SELECT pg_reload_conf()');
	return;
}

for my $binary (qw(false true))
{
	sql($pub, <<~'SQL');
		TRUNCATE wide, keyless, tree;
		INSERT INTO wide SELECT g, g, repeat(g::text, 9000), ARRAY[g] FROM generate_series(1, 5) g;
		INSERT INTO keyless VALUES (1, 'twin'), (1, 'twin'), (2, NULL), (3, 'three');
		INSERT INTO tree SELECT g, repeat(g::text, 9000), 0 FROM unnest('{1,2,3,101,102,103}'::int[]) g;
		SQL
	subscribe(
		$pub, $sub,
		db => 'core',
		pub_db => 'postgres',
		name => 'core',
		with => "binary = $binary");
	wait_ready($sub, db => 'core', name => 'core');
	start_slow_copy("binary = $binary");

	sql($pub, <<~'SQL');
		INSERT INTO wide VALUES (6, 6, NULL, '{1,NULL}'), (7, 13, 'skipped by a trigger', NULL);
		UPDATE wide SET n = 20 WHERE id = 1;
		UPDATE wide SET id = 30, list = NULL WHERE id = 2;
		UPDATE wide SET big = 'short' WHERE id = 3;
		UPDATE wide SET n = 13 WHERE id = 4;
		UPDATE wide SET n = 8 WHERE id = 7;
		DELETE FROM wide WHERE id IN (5, 7);

		UPDATE keyless SET n = 4 WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n = 1);
		UPDATE keyless SET note = 'two' WHERE n = 2;
		DELETE FROM keyless WHERE n = 3;

		INSERT INTO tree VALUES (4, 'low', 0), (104, 'high', 0), (105, 'skipped', 13);
		UPDATE tree SET n = 1 WHERE id IN (1, 101, 105);
		UPDATE tree SET id = 202 WHERE id = 2;
		UPDATE tree SET id = 52, n = 2 WHERE id = 102;
		DELETE FROM tree WHERE id IN (3, 103, 105);
		SQL
	finish_copy();
	wait_ready($sub);
	wait_caught_up($pub, name => $_) for qw(sub core);

	is(contents('postgres'), contents('core'), "binary = $binary: same rows and trigger calls");
	is( sql($sub,
			<<~'SQL'), "52|low|27000|7\n202|higher|9000|7\n40|9000|ddd\n1", 'and the right ones');
		SELECT id, tableoid::regclass, length(big), extra FROM tree WHERE id IN (52, 202) ORDER BY 1;
		SELECT twice, length(big), extra FROM wide WHERE id = 1;
		SELECT max(attempts) FROM syncpool.tables;
		SQL

	unsubscribe($sub);
	unsubscribe($sub, db => 'core', name => 'core');
	sql($sub, 'TRUNCATE fired', db => $_) for qw(postgres core);
}

# Changes that cannot be applied.  The apply worker skips them, as it does
# every change to a table that is not synced.
sql($pub, <<~'SQL');
	CREATE TABLE no_key (id int PRIMARY KEY);
	CREATE TABLE other_key (id int PRIMARY KEY, n int);
	CREATE TABLE narrow (n bigint);
	CREATE TABLE no_place (id int);
	INSERT INTO no_key VALUES (1);
	INSERT INTO other_key VALUES (1, 1);
	SQL
sql($sub, <<~'SQL');
	CREATE TABLE no_key (id int);
	CREATE TABLE other_key (id int, n int PRIMARY KEY);
	CREATE TABLE narrow (n int);
	CREATE TABLE no_place (id int) PARTITION BY LIST (id);
	SQL
start_slow_copy('binary = false');
sql($pub, <<~'SQL');
	DELETE FROM no_key;
	UPDATE other_key SET n = 2;
	INSERT INTO narrow VALUES (1e12);
	INSERT INTO no_place VALUES (1);
	SQL
finish_copy();

my %errors = (
	no_key => qr/has neither REPLICA IDENTITY index nor PRIMARY KEY/,
	other_key => qr/publisher did not send replica identity column/,
	narrow => qr/out of range for type integer/,
	no_place => qr/no partition of relation "no_place" found for row/);
for my $table (sort keys %errors)
{
	my $query = "SELECT last_error FROM syncpool.tables WHERE relid = '$table'::regclass";
	like(wait_until("$table to fail", sub { sql($sub, $query) }), $errors{$table}, "$table fails");
}

done_testing();
