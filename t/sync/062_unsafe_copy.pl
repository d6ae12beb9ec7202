# Copies that would lack rows, have them twice, or read what is not published

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();

# By table: its keys on the subscriber, none of which would reject a second copy of a row.
my %no_key = (
	keyless => '',
	nullable => 'CREATE UNIQUE INDEX ON # (n)',
	partial => 'CREATE UNIQUE INDEX ON # (id) WHERE id < 0',
	deferred => 'ALTER TABLE # ADD PRIMARY KEY (id) DEFERRABLE',
	surrogate => 'ALTER TABLE # ADD here serial PRIMARY KEY');
my @doubled = sort keys %no_key;

for my $table (@doubled, 'hidden', 'fine')
{
	sql($_, "CREATE TABLE $table (id int NOT NULL, n int)") for $pub, $sub;
	sql($pub, "INSERT INTO $table SELECT generate_series(1, 40)");
}
sql($sub, "INSERT INTO $_ SELECT generate_series(1, 40);" . $no_key{$_} =~ s/#/$_/r) for @doubled;
sql($pub, <<~"SQL");
	CREATE ROLE reader LOGIN REPLICATION;
	CREATE TABLE secret AS SELECT 1 AS id, 1 AS n;
	GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
	ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
	CREATE POLICY few ON hidden USING (id <= 10);
	CREATE PUBLICATION pub FOR TABLE @{[ join ', ', @doubled ]}, hidden, fine;
	SQL

sub error_of
{
	my ($table) = @_;
	return wait_until(
		"an error of $table",
		sub { sql($sub, "SELECT last_error FROM syncpool.tables WHERE relid = '$table'::regclass") }
	);
}

sub rows_of { return sql($sub, "SELECT count(*) FROM $_[0]") }

subscribe($pub, $sub, conninfo => 'user=reader');
wait_ready($sub, tables => ['fine']);
like(error_of('hidden'), qr/row-level security.*BYPASSRLS/s, 'row-level security fails the table');
is(rows_of('hidden'), 0, '... and none of it is copied');
for my $table (@doubled)
{
	like(error_of($table), qr/already holds rows and has no unique key.*resync/s, "$table fails");
	is(rows_of($table), 40, '... and keeps its rows, once');
}

sql($sub, "SELECT syncpool.resync('sub', 'keyless')");
wait_ready($sub, tables => ['keyless']);
is(rows_of('keyless'), 40, 'resync is a remedy');

my $since = log_position($sub);
reload_settings($sub, 'syncpool.on_unsafe_copy' => 'warning');
sql($sub, "SELECT syncpool.retry('sub')");
wait_ready($sub);
is(join(' ', map { rows_of($_) } 'hidden', 'partial'), '10 80', '"warning" copies as core does');
is(log_count($sub, qr/WARNING:  row-level security/, $since), 1, '... with a warning');
reload_settings($sub, 'syncpool.on_unsafe_copy' => 'error');

sql($pub, 'ALTER ROLE reader BYPASSRLS');
sql($sub, "SELECT syncpool.resync('sub', 'hidden')");
wait_ready($sub);
is(rows_of('hidden'), 40, 'BYPASSRLS is a remedy');

sql($pub, 'CREATE PUBLICATION more FOR TABLE keyless');
subscribe($pub, $sub, name => 'second', publication => 'more');
wait_ready($sub, name => 'second');
is(rows_of('keyless'), 80, 'a second subscription may add to what the first has brought');
sql($sub, 'DROP SUBSCRIPTION second');

$since = log_position($pub);
sql($sub, "ALTER TABLE fine RENAME TO secret; SELECT syncpool.resync('sub', 'secret')");
like(error_of('secret'), qr/is not in the subscription's publications/, 'an unpublished namesake');
is(rows_of('secret') + copies_since($pub, 'secret', $since), 0, '... is not read');

done_testing();
