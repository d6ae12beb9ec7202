# Errors show values of rows only to a role that may read the table.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

sql($pub, 'CREATE TABLE t (v text PRIMARY KEY); CREATE TABLE other (id int)');
sql($pub, "INSERT INTO t VALUES ('hush')");
sql($sub, <<~'SQL');
	CREATE TABLE t (v text PRIMARY KEY);
	CREATE TABLE other (id int);
	CREATE ROLE monitor IN ROLE pg_monitor;
	CREATE ROLE reader IN ROLE pg_monitor;
	GRANT SELECT ON other TO monitor;
	GRANT SELECT ON t TO reader;
	CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
		AS $$BEGIN RAISE check_violation USING MESSAGE = NEW.v, HINT = NEW.v; END$$;
	CREATE FUNCTION misread() RETURNS trigger LANGUAGE plpgsql
		AS $$BEGIN EXECUTE format('SELECT 1 / 0, %L', NEW.v); END$$;
	SQL

sub seen_by
{
	my ($role) = @_;
	my ($out, $err);

	$sub->psql('postgres', <<~"SQL", stdout => \$out, stderr => \$err);
		SET ROLE $role;
		TABLE syncpool.status; TABLE syncpool.tables; TABLE syncpool.progress;
		TABLE syncpool.workers; SELECT syncpool.wait('sub', '0');
		SQL
	return "$out\n$err";
}

my $trigger = 'CREATE TRIGGER fault BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION %s();'
  . 'ALTER TABLE t ENABLE ALWAYS TRIGGER fault';
my @faults = (
	[ "INSERT INTO t VALUES ('hush')", 'DELETE FROM t', qr/t_pkey|insert_exists/ ],
	[   'ALTER TABLE t ALTER v TYPE int USING 0',
		'ALTER TABLE t ALTER v TYPE text',
		qr/invalid input syntax.*\.\.\..*22P02/ ],
	[ sprintf($trigger, 'refuse'), 'DROP TRIGGER fault ON t', qr/23514/ ],
	[ sprintf($trigger, 'misread'), 'DROP TRIGGER fault ON t', qr/division by zero/ ]);

sub check_fault
{
	my ($fault, $view) = @_;

	wait_sql($sub, "SELECT bool_or(last_error IS NOT NULL) FROM syncpool.$view", 't');
	my $seen = seen_by('monitor');
	like($seen, $fault->[2], "$view: a monitor sees what fails after $fault->[0]");
	unlike($seen, qr/hush/, 'but no value');
	like(
		seen_by('reader'),
		$fault->[0] =~ /misread/ && $view eq 'tables' ? qr/zero/ : qr/hush/,
		'which a reader of the table does');
	return;
}

for my $fault (@faults)
{
	sql($sub, $fault->[0]);
	subscribe($pub, $sub);
	check_fault($fault, 'tables');
	unsubscribe($sub);
	sql($sub, $fault->[1]);
}

subscribe($pub, $sub);
wait_ready($sub);
for my $fault (@faults)
{
	sql($pub, 'DELETE FROM t');
	wait_caught_up($pub);
	wait_sql($sub, 'SELECT last_error IS NULL FROM syncpool.status', 't');
	sql($sub, $fault->[0]);
	sql($pub, "INSERT INTO t VALUES ('hush')");
	check_fault($fault, 'status');
	if ($fault == $faults[0])
	{
		sql($sub, 'ALTER TABLE t ENABLE ROW LEVEL SECURITY');
		unlike(seen_by('reader'), qr/hush/, 'unless a policy hides rows from it');
		sql($sub, 'ALTER TABLE t DISABLE ROW LEVEL SECURITY');
	}
	sql($sub, $fault->[1]);
}

done_testing();
