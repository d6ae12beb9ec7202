# repair() keeps the columns that only the subscriber has with their rows

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => "client_min_messages = error\nsyncpool.auto_analyze = off");

# Keys that a conversion changes: the publisher's type, ours, and a value from a number.
my %conversions = (
	to_uuid => [ 'text', 'uuid', 'upper(md5(g::text))' ],
	to_int => [ 'text', 'int', "'00' || g" ],
	to_seconds => [ 'timestamp', 'timestamp(0)', "'2020-01-01'::date + g * interval '1.001 s'" ]);

for my $table (sort keys %conversions)
{
	my ($theirs, $ours, $value) = @{ $conversions{$table} };

	sql($sub, "CREATE TABLE $table (id $ours PRIMARY KEY, v int, mine int)");
	sql($pub, <<~"SQL");
		CREATE TABLE $table (id $theirs PRIMARY KEY, v int);
		INSERT INTO $table SELECT $value, g FROM generate_series(1, 40) g;
		SQL
}
for my $table ('moving', 'whole')
{
	sql($sub, "CREATE TABLE $table (id int PRIMARY KEY, v text, mine int)");
	sql($pub, <<~"SQL");
		CREATE TABLE $table (id int PRIMARY KEY, v text);
		INSERT INTO $table SELECT generate_series(1, 9), 'v';
		SQL
}
sql($pub, 'ALTER TABLE whole REPLICA IDENTITY FULL');
subscribe($pub, $sub, with => 'disable_on_error');
wait_ready($sub);

for my $table (sort keys %conversions)
{
	sql($sub, "UPDATE $table SET mine = v; UPDATE $table SET v = 0 WHERE v = 7");
	is(sql($sub, "SELECT * FROM syncpool.repair('sub', '$table')"),
		"$table|0|1|0", "$table: one row is written");
	is(sql($sub, "SELECT count(*) FROM $table WHERE mine = v"), 40,
		'... and all keep their values');
}

sub rows_of
{
	my ($table) = @_;
	return sql($sub, "SELECT string_agg(concat(id, ':', mine), ' ' ORDER BY id) FROM $table");
}

# Makes the apply worker disable the subscription, with the changes still to come.
sub leave_pending
{
	my ($id, $changes) = @_;

	sql($sub, "INSERT INTO moving VALUES ($id, 'stray', $id)");
	sql($pub, "INSERT INTO moving VALUES ($id, 'v')");
	wait_sql($sub, 'SELECT NOT subenabled FROM pg_subscription');
	sql($pub, $changes =~ s/@/$_/gr) for 'moving', 'whole';
	sql($sub, "SELECT syncpool.repair('sub', 'moving', 'whole')");
	return;
}

sub resume
{
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	wait_ready($sub);
	return;
}

# This change has been applied, and must not be followed again.
sql($sub, "UPDATE $_ SET mine = id") for 'moving', 'whole';
sql($pub, "UPDATE $_ SET id = 0 WHERE id = 8; UPDATE $_ SET id = 8 WHERE id = 9")
  for 'moving', 'whole';
wait_caught_up($pub);

leave_pending(100, <<~'SQL');
	UPDATE @ SET id = 11 WHERE id = 1; UPDATE @ SET id = 21, v = 'new' WHERE id = 11;
	UPDATE @ SET id = -2 WHERE id = 2; UPDATE @ SET id = 2 WHERE id = 3; UPDATE @ SET id = 3 WHERE id = -2;
	DELETE FROM @ WHERE id = 4; INSERT INTO @ VALUES (4, 'v');
	DELETE FROM @ WHERE id = 5; INSERT INTO @ VALUES (15, 'v');
	SQL

# So does a change that comes after the call, whatever happens meanwhile.
sql($pub, "UPDATE $_ SET id = 16 WHERE id = 6") for 'moving', 'whole';
sql($sub, "SELECT syncpool.repair('sub', 'moving')");
$sub->stop('immediate');
$sub->start;
resume();

my $expected = '0:8 2:3 3:2 4: 7:7 8:9 15: 16:6 21:1';
is(rows_of('moving'), "$expected 100:100", 'pending changes of keys are followed');
is(rows_of('whole'), $expected, '... also with REPLICA IDENTITY FULL');
is(sql($sub, "SELECT DISTINCT result FROM syncpool.verify('sub', 'moving', 'whole')"),
	'equal', '... and the tables are equal');
no_leftovers_ok($pub, $sub, 'after the repair');

leave_pending(101, 'UPDATE @ SET id = 17 WHERE id = 7');
sql($pub,
	"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name <> 'sub'"
);
sql($sub, 'ALTER SUBSCRIPTION sub SET (disable_on_error = false); ALTER SUBSCRIPTION sub ENABLE');
sql_becomes($sub,
	"SELECT count(*) FROM syncpool.tables WHERE last_error ~ 'pending changes .* is lost'",
	2, 'without its slot the repair stops');
like(rows_of('moving'), qr/ 7:7 /, '... before any value is lost');
sql($sub, "SELECT syncpool.repair('sub', 'moving', 'whole')");
like(rows_of('moving'), qr/ 17: /, 'a second call does without');
no_leftovers_ok($pub, $sub, 'in the end');

done_testing();
