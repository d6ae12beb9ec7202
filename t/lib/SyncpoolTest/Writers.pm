
=pod

=head1 NAME

SyncpoolTest::Writers - write to the publisher in the background

=head1 FUNCTIONS

=cut

package SyncpoolTest::Writers;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest::Sql qw(:DEFAULT regclass_array);
use SyncpoolTest::Wait;
use Time::HiRes qw(sleep time);

our @EXPORT = qw(start_writers wait_writes stop_writers);

=pod

=over

=item start_writers($publisher, \@tables, %options)

Start pgbench on tables shaped like those of C<create_tables>, and return a handle
once it is writing.  Each transaction changes several tables; some stay open for a
while, some roll back, some use savepoints.  Options: C<clients> (4), C<rate>
(transactions a second, 200; 0 is unlimited), C<long_ms> (300; 0 for no long
transactions), C<rows> (100, the ids to update and delete), C<settings> (such as
C<synchronous_commit=off>, separated by spaces).

=cut

my $writers_started = 0;

# Each client has its own ids, so clients never wait for each other.  Rows with
# a new id are not touched again, so no later change can hide a lost one.
sub _create_writer_function
{
	my ($pub, $name, $tables, %opt) = @_;
	my $array = regclass_array(@$tables);

	sql($pub, <<~"SQL", %opt);
		CREATE SEQUENCE ${name}_calls;
		CREATE SEQUENCE IF NOT EXISTS writer_ids START 1000000000;
		CREATE FUNCTION $name(client int) RETURNS void LANGUAGE plpgsql AS \$\$
		DECLARE
			tables regclass[] := $array;
			tab regclass := tables[1 + floor(random() * cardinality(tables))];
			own_id int := 1 + client +
				$opt{clients} * floor(random() * $opt{rows} / $opt{clients});
			dice float := random();
		BEGIN
			PERFORM nextval('${name}_calls');
			EXECUTE format(CASE
				WHEN dice < 0.35 THEN 'INSERT INTO %s (id, n, note, at) VALUES '
					'(nextval(''writer_ids''), 0, md5(random()::text), now())'
				WHEN dice < 0.7 THEN 'UPDATE %s SET n = n + 1 WHERE id = \$1'
				WHEN dice < 0.85 THEN 'DELETE FROM %s WHERE id = \$1'
				ELSE 'INSERT INTO %s (id, n) VALUES (\$1, 0) ON CONFLICT DO NOTHING'
			END, tab) USING own_id;
		END \$\$;
		SQL
	return;
}

sub start_writers
{
	my ($pub, $tables, %given) = @_;
	my %opt = (clients => 4, rate => 200, long_ms => 300, rows => 100, %given);
	my $name = 'writer_' . ++$writers_started;
	_create_writer_function($pub, $name, $tables, %opt);

	my $write = "SELECT $name(:client_id), $name(:client_id);";
	my @scripts = (
		[ 70, 'BEGIN;', $write, $write, 'COMMIT;' ],
		[ 10, 'BEGIN;', $write, 'ROLLBACK;' ],
		[   18, 'BEGIN;', $write, 'SAVEPOINT a;',
			$write, 'ROLLBACK TO a;', 'SAVEPOINT b;', $write,
			'RELEASE b;', 'COMMIT;' ]);
	push @scripts, [ 2, 'BEGIN;', $write, "\\sleep $opt{long_ms} ms", $write, 'COMMIT;' ]
	  if $opt{long_ms};

	my @command = ('pgbench', '--no-vacuum', '--time=3600', "--client=$opt{clients}");
	push @command, "--rate=$opt{rate}" if $opt{rate};
	for my $i (0 .. $#scripts)
	{
		my ($weight, @lines) = @{ $scripts[$i] };
		my $file = $pub->basedir . "/${name}_$i.sql";
		append_to_file($file, join("\n", @lines, ''));
		push @command, "--file=$file\@$weight";
	}
	push @command, $pub->connstr($opt{db} // 'postgres');

	local $ENV{PGAPPNAME} = $name;
	local $ENV{PGOPTIONS} =
	  join(' ', map { "-c $_" } 'log_statement=none', split(' ', $opt{settings} // ''));
	my $writers = {
		node => $pub,
		name => $name,
		db => $opt{db},
		output => $pub->basedir . "/$name.out" };
	$writers->{process} =
	  IPC::Run::start(\@command, '<', \undef, '>&', $writers->{output});
	wait_writes($writers, 10);
	return $writers;
}

=pod

=item wait_writes($writers, $count)

Wait until the writers have attempted C<$count> more changes.

=cut

sub wait_writes
{
	my ($writers, $count) = @_;
	my ($node, $name, $db) = @$writers{qw(node name db)};
	my $goal = $count + sql($node, "SELECT last_value FROM ${name}_calls", db => $db);

	return wait_sql($node, "SELECT last_value >= $goal FROM ${name}_calls", 't', db => $db);
}

=pod

=item stop_writers($writers, %options)

Stop them and wait until their sessions are gone.  Dies if a client had failed,
unless C<< may_fail => 1 >> says that the test caused that.

=cut

sub stop_writers
{
	my ($writers, %opt) = @_;

	$writers->{process}->kill_kill;
	wait_sql($writers->{node}, <<~"SQL", '0');
		SELECT count(*) FROM pg_stat_activity
		WHERE application_name = '$writers->{name}'
		SQL

	my $output = slurp_file($writers->{output});
	croak "a background writer failed:\n$output"
	  if $output =~ /error/i && !$opt{may_fail};
	return;
}

=pod

=back

=cut

1;
