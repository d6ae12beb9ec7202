
=pod

=head1 NAME

SyncpoolTest::Checks - test the outcome of a sync

=head1 FUNCTIONS

=cut

package SyncpoolTest::Checks;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use PostgreSQL::Test::Utils;
use SyncpoolTest::Sql qw(:DEFAULT regclass_array publisher_options try_sql);
use SyncpoolTest::Subscriptions qw(:DEFAULT subscribed_tables);
use SyncpoolTest::Tables;
use SyncpoolTest::Wait qw(poll);
use Test::More;

our @EXPORT = qw(
  differing_tables tables_equal_ok no_leftovers_ok core_sync_unused_ok sync_ok finish_ok
  invalid_indexes indexes_ok
);

=pod

=over

=item differing_tables($publisher, $subscriber, %options)

Wait for the apply worker, then compare the subscription's tables, or the list
C<tables>, as multisets over the publisher's columns.  Returns a line for each table
that differs, starting with its name.  Row filters and column lists are not applied.

=cut

sub differing_tables
{
	my ($pub, $sub, %opt) = @_;
	my %pub_opt = publisher_options(%opt);
	my @tables =
	  $opt{tables} ? @{ $opt{tables} } : subscribed_tables($sub, %opt);
	croak 'there are no tables to compare' unless @tables;

	wait_caught_up($pub, %opt);

	my $array = regclass_array(@tables);
	my $digests = sql($pub, <<~"SQL", %pub_opt);
		SET log_statement = none;
		SELECT format(
			'SELECT %L, count(*), sum(hashtextextended(ROW(%s)::text, 0)) FROM %s %s;',
			c.oid::regclass,
			(SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
			 FROM pg_attribute
			 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
			CASE WHEN relkind <> 'p' AND relhassubclass THEN 'ONLY' END, c.oid::regclass)
		FROM unnest($array) AS t (oid) JOIN pg_class c ON c.oid = t.oid
		SQL
	$digests = <<~"SQL";
		SET log_statement = none; SET client_encoding = UTF8; SET TimeZone = GMT;
		SET DateStyle = ISO; SET IntervalStyle = postgres;
		SET extra_float_digits = 3; SET bytea_output = hex;
		$digests
		SQL

	my @expected = split /\n/, sql($pub, $digests, %pub_opt);
	my @actual = split /\n/, sql($sub, $digests, %opt);
	return map { "$expected[$_] on the publisher, $actual[$_] here" }
	  grep { $expected[$_] ne $actual[$_] } 0 .. $#expected;
}

=pod

=item tables_equal_ok($publisher, $subscriber, $test_name, %options)

Test that C<differing_tables> finds nothing.

=cut

sub tables_equal_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(join("\n", differing_tables($pub, $sub, %opt)), '', "$test_name: contents are equal");
}

=pod

=item no_leftovers_ok($publisher, $subscriber, $test_name, %options)

Test that the pool's replication slots, its origins and the rows of
C<syncpool.slots> all go away.

=cut

sub no_leftovers_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my $left;
	poll(
		sub {
			$left = sql($pub, <<~'PUBLISHER') . sql($sub, <<~'SUBSCRIBER', %opt);
				SELECT 'slot ' || slot_name || ';' FROM pg_replication_slots
				WHERE starts_with(slot_name, 'syncpool_')
				PUBLISHER
				SELECT 'origin ' || roname || ';' FROM pg_replication_origin
				WHERE starts_with(roname, 'syncpool_');
				SELECT $$SELECT 'record ' || slot_name || ';' FROM syncpool.slots$$
				FROM pg_extension WHERE extname = 'pg_syncpool' \gexec
				SUBSCRIBER
			return $left eq '';
		},
		%opt);
	return is($left, '', "$test_name: no slot or origin is left");
}

=pod

=item core_sync_unused_ok($subscriber, $test_name, %options)

Test that core's table synchronization worker has not started, since the log
position C<since> if given.

=cut

sub core_sync_unused_ok
{
	my ($sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my ($line) = slurp_file($sub->logfile, $opt{since} // 0) =~
	  /(logical replication table synchronization worker .* has started)/;
	return is($line, undef, "$test_name: core's sync worker never started");
}

=pod

=item sync_ok($publisher, $subscriber, $test_name, %options)

The usual end of a test: C<wait_ready>, then the three tests above.

=cut

sub sync_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_ready($sub, %opt);
	tables_equal_ok($pub, $sub, $test_name, %opt);
	no_leftovers_ok($pub, $sub, $test_name, %opt);
	core_sync_unused_ok($sub, $test_name, %opt);
	return;
}

=pod

=item finish_ok($publisher, $subscriber, $test_name, @tables)

The end of one round of many: C<change_rows>, C<sync_ok> and C<unsubscribe>.

=cut

sub finish_ok
{
	my ($pub, $sub, $test_name, @tables) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	change_rows($pub, @tables);
	sync_ok($pub, $sub, $test_name);
	unsubscribe($sub);
	return;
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

Test that all indexes are valid, that amcheck finds every row in
every B-tree and no damage to a table, and that the pool has left no stage.

=cut

sub indexes_ok
{
	my ($node, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my (undef, $found, $errors) = try_sql($node, <<~"SQL");
		SET client_min_messages = warning; SET maintenance_work_mem = '1MB';
		CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA pg_catalog;
		$invalid_indexes
		SELECT 'undo record for ' || relid::regclass FROM syncpool.undo_catalog;
		SELECT 'stage ' || relname FROM pg_class WHERE relname ~ '^pg_syncpool_stage';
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

=back

=cut

1;
