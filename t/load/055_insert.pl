# Inserting a table's rows without a stage and without the server's COPY

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.auto_analyze = off
	syncpool.defer_indexes_threshold = -1
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

sql($pub, join '', map { <<~"SQL" } qw(ranged hashed late));
	CREATE TABLE $_ (id int PRIMARY KEY, note text);
	INSERT INTO $_ SELECT g, md5(g::text) FROM generate_series(0, 19999) g;
	CREATE PUBLICATION $_ FOR TABLE $_;
	SQL

# From 16 on, a bulk insert extends a heap by more pages than it needs at the moment.
sql($sub, <<~'SQL');
	CREATE TABLE ranged (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
	CREATE TABLE hashed (id int PRIMARY KEY, note text) PARTITION BY HASH (id);
	SELECT format('CREATE TABLE ranged%s PARTITION OF ranged FOR VALUES FROM (%s) TO (%s)',
		g, g * 500, (g + 1) * 500) FROM generate_series(0, 39) g \gexec
	SELECT format('CREATE TABLE hashed%s PARTITION OF hashed FOR VALUES WITH (MODULUS 40, REMAINDER %1$s)',
		g) FROM generate_series(0, 39) g \gexec
	SQL
subscribe($pub, $sub, publication => 'ranged, hashed');
sync_ok($pub, $sub, 'partitions', tables => [qw(ranged hashed)]);
for my $table (qw(ranged hashed))
{
	my $bytes = sql($sub, "SELECT sum(pg_relation_size(relid)) FROM pg_partition_tree('$table')");

	cmp_ok(
		$bytes, '<',
		2 * sql($pub, "SELECT pg_relation_size('$table')"),
		"$table: partitions take little more room than their rows");
}
unsubscribe($sub);

# The partitions of late_high are looked up only when its first row comes.
sql($sub, <<~'SQL');
	CREATE TABLE late (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
	CREATE TABLE late_low PARTITION OF late FOR VALUES FROM (0) TO (19990);
	CREATE TABLE late_high PARTITION OF late FOR VALUES FROM (19990) TO (20000) PARTITION BY RANGE (id);
	CREATE TABLE joining (LIKE late);
	CREATE TABLE seen (id int);
	CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO public.seen VALUES (new.id); RETURN new; END';
	CREATE TRIGGER see BEFORE INSERT ON joining FOR EACH ROW EXECUTE FUNCTION see();
	ALTER TABLE joining ENABLE ALWAYS TRIGGER see;
	SQL
set_stop_point($sub, 'during-copy');
subscribe($pub, $sub, publication => 'late');
wait_stop_point($sub, 'during-copy');
sql($sub, 'ALTER TABLE late_high ATTACH PARTITION joining FOR VALUES FROM (19990) TO (20000)');
clear_stop_point($sub, 'during-copy');
sync_ok($pub, $sub, 'a partition is attached during the copy', tables => ['late']);
is(sql($sub, 'SELECT count(*) FROM seen'), 10, '... and its trigger sees each of its rows once');

done_testing();
