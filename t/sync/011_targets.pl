# Targets that are partitioned differently, triggers, and TRUNCATE during a sync.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my ($pub, $sub) = new_trial_nodes();

{
	my $trial = new_trial($pub, $sub, 'partitions');

	$trial->on_publisher(<<~'SQL');
		CREATE TABLE flat (id int PRIMARY KEY, k int, big text);
		ALTER TABLE flat ALTER big SET STORAGE external;
		CREATE TABLE keyless (id int, k int);
		ALTER TABLE keyless REPLICA IDENTITY FULL;
		CREATE TABLE hashed (id int PRIMARY KEY, k int) PARTITION BY HASH (id);
		CREATE TABLE hashed_0 PARTITION OF hashed FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE hashed_1 (k int, id int NOT NULL);
		ALTER TABLE hashed ATTACH PARTITION hashed_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE flattened (id int PRIMARY KEY, k int) PARTITION BY LIST (id);
		CREATE TABLE flattened_1 PARTITION OF flattened FOR VALUES IN (1);
		CREATE TABLE flattened_n PARTITION OF flattened DEFAULT;

		INSERT INTO flat SELECT g, g, repeat(md5(g::text), 100) FROM generate_series(1, 30) g;
		INSERT INTO keyless SELECT id, k FROM flat;
		INSERT INTO hashed TABLE keyless;
		INSERT INTO flattened TABLE keyless;
		CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
		SQL
	$trial->on_subscribers(<<~'SQL');
		CREATE TABLE flat (id int PRIMARY KEY, k int, big text, extra int DEFAULT 7)
			PARTITION BY RANGE (id);
		CREATE TABLE flat_low (extra int, big text, gone int, k int, id int NOT NULL);
		ALTER TABLE flat_low DROP gone;
		ALTER TABLE flat ATTACH PARTITION flat_low FOR VALUES FROM (0) TO (10);
		CREATE TABLE flat_high PARTITION OF flat DEFAULT PARTITION BY HASH (id);
		CREATE TABLE flat_0 PARTITION OF flat_high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE flat_1 PARTITION OF flat_high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE keyless (id int, k int) PARTITION BY RANGE (k);
		CREATE TABLE keyless_low PARTITION OF keyless FOR VALUES FROM (0) TO (10);
		CREATE TABLE keyless_high PARTITION OF keyless DEFAULT;
		CREATE TABLE hashed (id int PRIMARY KEY, k int) PARTITION BY RANGE (id);
		CREATE TABLE hashed_low PARTITION OF hashed FOR VALUES FROM (0) TO (10);
		CREATE TABLE hashed_high PARTITION OF hashed DEFAULT;
		CREATE TABLE flattened (id int PRIMARY KEY, k int);
		SQL

	$trial->sync_ok(changes => join('', map { <<~"SQL" } qw(flat keyless hashed flattened)));
		UPDATE $_ SET id = id + 100, k = k + 100 WHERE id < 6;
		UPDATE $_ SET id = 0, k = 0 WHERE id = 20;
		UPDATE $_ SET k = k + 1 WHERE id > 8;
		DELETE FROM $_ WHERE id IN (7, 25, 101);
		INSERT INTO $_ (id, k) VALUES (1, 1), (50, 50);
		SQL
	is( $trial->query(
			'SELECT count(*), min(length(big)), sum(extra) FROM flat_high WHERE id > 100'),
		'4|3200|28',
		'rows that move keep their unchanged TOAST values and local columns');
}

{
	my $trial = new_trial($pub, $sub, 'triggers');
	my @tables = qw(ordinary replica always tree);

	$trial->on_publisher(join('', map { <<~"SQL" } @tables, 'edited'));
		CREATE TABLE $_ (id int PRIMARY KEY, a text, b text);
		INSERT INTO $_ VALUES (1, 'a', 'b'), (2, 'a', 'b'), (3, 'a', 'b');
		SQL
	$trial->on_subscribers(<<~'SQL');
		CREATE TABLE ordinary (id int PRIMARY KEY, a text, b text);
		CREATE TABLE replica (LIKE ordinary INCLUDING ALL);
		CREATE TABLE always (LIKE ordinary INCLUDING ALL);
		CREATE TABLE edited (LIKE ordinary INCLUDING ALL);
		CREATE TABLE tree (LIKE ordinary INCLUDING ALL) PARTITION BY RANGE (id);
		CREATE TABLE tree_low PARTITION OF tree FOR VALUES FROM (0) TO (10);
		CREATE TABLE tree_high PARTITION OF tree DEFAULT;

		-- The count tells in which order a table's triggers fired.
		CREATE TABLE fired (tab name, nth bigint, trig name, op text, was text, becomes text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.fired SELECT TG_TABLE_NAME, count(*), TG_NAME, TG_OP, OLD, NEW
			FROM public.fired WHERE tab = TG_TABLE_NAME;
			RETURN coalesce(NEW, OLD);
		END $$;

		SELECT format($$
			CREATE TRIGGER before_row BEFORE INSERT OR UPDATE OR DELETE ON %1$s
				FOR EACH ROW EXECUTE FUNCTION note();
			CREATE TRIGGER after_row AFTER INSERT OR UPDATE OR DELETE ON %1$s
				FOR EACH ROW EXECUTE FUNCTION note();
			CREATE TRIGGER of_column AFTER UPDATE OF b ON %1$s
				FOR EACH ROW WHEN (NEW.id > 1) EXECUTE FUNCTION note();
			CREATE TRIGGER before_all BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s
				EXECUTE FUNCTION note();
			CREATE TRIGGER after_all AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s
				EXECUTE FUNCTION note();
			CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON %1$s
				INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()$$, name)
		FROM unnest('{ordinary,replica,always,tree}'::text[]) name \gexec
		SELECT format('ALTER TABLE %s ENABLE %s TRIGGER %I', tgrelid::regclass,
			CASE WHEN tgrelid = 'always'::regclass THEN 'ALWAYS' ELSE 'REPLICA' END, tgname)
		FROM pg_trigger WHERE tgfoid = 'note'::regproc AND tgrelid <> 'ordinary'::regclass \gexec

		CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			NEW.a := upper(NEW.a);
			RETURN CASE WHEN NEW.id <> 3 THEN NEW END;
		END $$;
		CREATE TRIGGER edit BEFORE INSERT OR UPDATE ON edited FOR EACH ROW EXECUTE FUNCTION edit();
		ALTER TABLE edited ENABLE REPLICA TRIGGER edit;
		SQL

	$trial->sync_ok(changes => "TRUNCATE always; INSERT INTO always VALUES (1), (2);"
		  . join('', map { <<~"SQL" } @tables, 'edited'));
		BEGIN;
		INSERT INTO $_ VALUES (4, 'new', 'new'), (5, 'new', 'new');
		UPDATE $_ SET a = 'changed' WHERE id < 3;
		COMMIT;
		UPDATE $_ SET id = 11 WHERE id = 1;
		DELETE FROM $_ WHERE id = 4;
		SQL
	is( $trial->query("SELECT string_agg(DISTINCT tab, ' ') FROM fired"),
		'always replica tree tree_high tree_low',
		'only replica and always triggers fire');
	is( $trial->query('SELECT id, a FROM edited ORDER BY id'),
		"2|CHANGED\n5|NEW\n11|CHANGED",
		'a trigger can change or refuse a row');
}

my $family = <<~'SQL';
	CREATE TABLE parent (id int PRIMARY KEY);
	CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
	SQL
my $fill_family = 'INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2);';
my $replace_family =
  'TRUNCATE parent CASCADE; INSERT INTO parent VALUES (3); INSERT INTO child VALUES (3, 3);';

{
	my $trial = new_trial($pub, $sub, 'truncating');

	$trial->everywhere($family . 'CREATE TABLE kept (id int); CREATE TABLE base (id int);');
	$trial->on_publisher($fill_family . <<~'SQL');
		CREATE TABLE tree (id int);
		CREATE TABLE numbered (id int);
		INSERT INTO tree VALUES (1), (20);
		INSERT INTO numbered VALUES (1), (2);
		INSERT INTO kept VALUES (1);
		INSERT INTO base VALUES (1);
		SQL
	$trial->on_subscribers(<<~'SQL');
		CREATE TABLE tree (id int) PARTITION BY RANGE (id);
		CREATE TABLE tree_low PARTITION OF tree FOR VALUES FROM (0) TO (10);
		CREATE TABLE tree_high PARTITION OF tree DEFAULT;
		CREATE TABLE numbered (id int, n serial);
		CREATE TABLE local_heir () INHERITS (base);
		INSERT INTO local_heir VALUES (9);
		SQL

	$trial->sync_ok(changes => $replace_family . <<~'SQL');
		BEGIN;
		INSERT INTO tree VALUES (2);
		TRUNCATE tree, numbered, base RESTART IDENTITY;
		INSERT INTO tree VALUES (3);
		INSERT INTO numbered VALUES (5);
		COMMIT;
		BEGIN; TRUNCATE kept; ROLLBACK;
		SQL
	is($trial->query('TABLE parent; TABLE child; TABLE tree; TABLE numbered; TABLE base'),
		"3\n3|3\n3\n5|1\n9", 'TRUNCATE goes through catch-up');
}

# Core's sync worker cannot do this: it truncates the parent alone, which the
# foreign key forbids.
{
	sql($_, $family) for $pub, $sub;
	sql($pub, $fill_family . 'CREATE PUBLICATION pub FOR TABLE child');
	subscribe($pub, $sub);
	wait_ready($sub);

	set_stop_point($sub, 'after-copy-commit');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE parent');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($sub, 'after-copy-commit');
	sql($pub, $replace_family);
	wait_caught_up($pub);
	clear_stop_point($sub, 'after-copy-commit');

	wait_ready($sub);
	tables_equal_ok($pub, $sub, 'TRUNCATE of a syncing parent and its ready child');
	unsubscribe($sub);
}

# The other way round it is the apply worker that truncates the parent alone.  Calls
# $meanwhile after the TRUNCATE, while the child's copy is under way.
sub truncate_during_copy
{
	my ($with, $statements, $meanwhile) = @_;

	sql($pub, 'ALTER PUBLICATION pub SET TABLE parent');
	subscribe($pub, $sub, with => $with);
	wait_ready($sub);

	set_stop_point($sub, 'before-copy-commit');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE child');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($sub, 'before-copy-commit');
	sql($pub, $statements);
	$meanwhile->();
	clear_stop_point($sub, 'before-copy-commit');
	return;
}

my $truncate = "TRUNCATE parent CASCADE; $fill_family";
my $refusal = qr/ERROR:  cannot truncate a table referenced in a foreign key constraint/;

truncate_during_copy('streaming = off', $truncate, sub { wait_caught_up($pub) });
wait_ready($sub);
tables_equal_ok($pub, $sub, 'TRUNCATE of a ready parent and its syncing child');
is(log_count($sub, $refusal, 0), 0, '... goes through at once');
unsubscribe($sub);

reload_settings($pub, logical_decoding_work_mem => '64kB');
truncate_during_copy('streaming = on', <<~"SQL", sub { });
	BEGIN; INSERT INTO parent SELECT generate_series(1000, 6000); $truncate; COMMIT
	SQL
wait_ready($sub);
tables_equal_ok($pub, $sub, '... and so it does in a streamed transaction');
wait_log($sub, qr/will restart so that it can stream transactions/) if log_count($sub, $refusal, 0);
unsubscribe($sub);

my $since = log_position($sub);
set_stop_point($sub, 'partial-truncate', 'off');
truncate_during_copy('streaming = off', $truncate, sub { });

# Unguarded: the apply worker fails.
wait_log($sub, $refusal, $since);

done_testing();
