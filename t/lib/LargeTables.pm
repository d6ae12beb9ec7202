
=pod

=head1 NAME

LargeTables - helpers for the tests of deferred indexes and split copies

=head1 DESCRIPTION

These look at schema C<public> of database C<postgres>.

=over

=cut

package LargeTables;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

our @EXPORT = qw(
  reload_settings copy_statements index_files invalid_indexes indexes_ok
  arrivals run_and_release
);

=pod

=item reload_settings($node, %settings)

Change settings, and wait until new sessions have them.  Write each value as SHOW does.

=cut

sub reload_settings
{
	my ($node, %settings) = @_;
	my @names = sort keys %settings;

	sql($node,
		join('', map { "ALTER SYSTEM SET $_ = '$settings{$_}';\n" } @names)
		  . 'SELECT pg_reload_conf()');
	wait_sql($node,
		'SELECT ' . join(' AND ', map { "current_setting('$_') = '$settings{$_}'" } @names));
	return;
}

=pod

=item copy_statements($publisher, $since, $table)

The COPY statements that have read this table since a log position.  Each is a hash
with C<sql> and C<pid>.

=cut

sub copy_statements
{
	my ($pub, $since, $table) = @_;
	my ($pid, @statements);

	for my $line (split /\n/, slurp_file($pub->logfile, $since))
	{
		$pid = $1 if $line =~ /^\S.*?\[(\d+)\]/;
		push @statements, { pid => $pid, sql => $1 }
		  if $line =~ /(?:^\t|statement: )(COPY .*\."?\Q$table\E"? .*)/;
	}
	return @statements;
}

=pod

=item index_files($node)

A hash of each index's file number, which a build after the copy changes.

=cut

sub index_files
{
	my ($node) = @_;

	return split /[|\n]/, sql($node, <<~'SQL');
		SELECT relname, relfilenode FROM pg_class
		WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace
		SQL
}

=pod

=item invalid_indexes($node)

The names of the indexes that are not in use, in order and separated by spaces.

=cut

my $invalid_indexes = <<~'SQL';
	SELECT string_agg(indexrelid::regclass::text, ' ' ORDER BY indexrelid::regclass::text)
	FROM pg_index WHERE NOT (indisvalid AND indisready);
	SQL

sub invalid_indexes
{
	my ($node) = @_;
	return sql($node, $invalid_indexes);
}

=pod

=item indexes_ok($node, $test_name)

Test that all indexes are valid, that amcheck finds every row in every B-tree and no
damage to a table, and that the pool has nothing left to undo.

=cut

sub indexes_ok
{
	my ($node, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my (undef, $found, $errors) = $node->psql('postgres', <<~"SQL");
		SET client_min_messages = warning; SET maintenance_work_mem = '1MB';
		CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA pg_catalog;
		$invalid_indexes
		SELECT 'undo record for ' || relid::regclass FROM syncpool.undo_catalog;
		SELECT bt_index_check(c.oid, true) FROM pg_class c JOIN pg_am a ON a.oid = relam
		WHERE amname = 'btree' AND relkind = 'i' AND relnamespace = 'public'::regnamespace;
		SELECT relname, v.* FROM (SELECT oid, relname FROM pg_class
			WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace OFFSET 0) c,
			verify_heapam(c.oid) v;
		SQL
	return is(join("\n", grep { length } split(/\n/, $found), $errors),
		'', "$test_name: indexes are valid and whole");
}

=pod

=item arrivals($subscriber, $point, $since)

The processes that have reached a stop point since a log position, each once.

=cut

sub arrivals
{
	my ($sub, $point, $since) = @_;
	my %seen;

	return
	  grep { !$seen{$_}++ }
	  slurp_file($sub->logfile, $since) =~ /\[(\d+)\] .*syncpool stop point "\Q$point\E" reached/g;
}

=pod

=item run_and_release($subscriber, $sql, $point, $node)

Run statements, on C<$node> if given, while a worker is held at a stop point.  The point
is cleared once they have finished, or wait for something that the worker may hold.
Dies on an error.

=cut

sub run_and_release
{
	my ($sub, $sql, $point, $node) = @_;
	my @commands = map { "--command=$_" } split /; /, $sql;
	my $output = '';

	$node //= $sub;
	local $ENV{PGAPPNAME} = 'command';
	my $psql = IPC::Run::start(
		[ 'psql', '-Xq', '--set=ON_ERROR_STOP=1', @commands, $node->connstr('postgres') ],
		'<', \undef, '>&', \$output);
	my $finished = sub {
		$psql->pump_nb if $psql->pumpable;
		return !$psql->pumpable;
	};

	wait_until(
		"\"$sql\" to finish or wait",
		sub {
			$finished->() || sql($node, <<~'SQL');
				SELECT pid FROM pg_stat_activity
				WHERE application_name = 'command' AND wait_event_type IN ('Lock', 'Extension')
				SQL
		});
	clear_stop_point($sub, $point);
	wait_until("\"$sql\" to finish", $finished);
	$psql->finish or croak "\"$sql\" failed: $output";
	return;
}

=pod

=back

=cut

1;
