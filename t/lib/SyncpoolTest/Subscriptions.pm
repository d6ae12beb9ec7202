
=pod

=head1 NAME

SyncpoolTest::Subscriptions - create, follow and drop subscriptions

=head1 FUNCTIONS

=cut

package SyncpoolTest::Subscriptions;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use SyncpoolTest::Sql qw(:DEFAULT literal regclass_array publisher_options try_sql);
use SyncpoolTest::Wait;

our @EXPORT = qw(subscribe unsubscribe table_states wait_ready wait_caught_up);
our @EXPORT_OK = qw(subscribed_tables);

=pod

=over

=item subscribe($publisher, $subscriber, %options)

Create a subscription, without waiting for it.  Options: C<publication> (C<pub>,
created FOR ALL TABLES if it does not exist), C<with> (the contents of the WITH
clause), C<conninfo> (appended to the connection string).

=cut

sub subscribe
{
	my ($pub, $sub, %opt) = @_;
	my %pub_opt = publisher_options(%opt);
	my $name = $opt{name} // 'sub';
	my $publication = $opt{publication} // 'pub';
	my $with = $opt{with} ? "WITH ($opt{with})" : '';
	my $conninfo =
	  literal(join(' ', $pub->connstr($pub_opt{db} // 'postgres'), $opt{conninfo} // ()));

	sql($pub, <<~"SQL", %pub_opt) if $publication =~ /^\w+$/;
		SELECT 'CREATE PUBLICATION $publication FOR ALL TABLES'
		WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = '$publication')
		\\gexec
		SQL
	sql($sub, <<~"SQL", %opt);
		CREATE SUBSCRIPTION $name CONNECTION $conninfo PUBLICATION $publication $with
		SQL
	return;
}

=pod

=item unsubscribe($subscriber, %options)

Drop the subscription and empty its tables, ready for another round.

=cut

sub unsubscribe
{
	my ($sub, %opt) = @_;
	my $tables = join(', ', subscribed_tables($sub, %opt));

	sql($sub, 'DROP SUBSCRIPTION ' . ($opt{name} // 'sub'), %opt);
	sql($sub, "TRUNCATE $tables", %opt) if $tables;
	return;
}

# A FROM clause with the subscription's rows of pg_subscription_rel.
sub _subscription_rels
{
	my (%opt) = @_;
	my $name = literal($opt{name} // 'sub');
	return "pg_subscription_rel JOIN pg_subscription s " . "ON s.oid = srsubid AND subname = $name";
}

sub subscribed_tables
{
	my ($sub, %opt) = @_;
	my $rels = _subscription_rels(%opt);
	return split /\n/, sql($sub, "SELECT srrelid::regclass FROM $rels ORDER BY 1", %opt);
}

=pod

=item table_states($subscriber)

The letters of C<pg_subscription_rel>, in the order of the tables' creation.

=cut

sub table_states
{
	my ($sub) = @_;
	return sql($sub,
		"SELECT string_agg(srsubstate::text, '' ORDER BY srrelid) FROM pg_subscription_rel");
}

=pod

=item wait_ready($subscriber, %options)

Wait until every table of the subscription, or each in the list C<tables>, is in
state C<r>.  Writes nothing on the publisher, so it does not help a stalled sync on.
Dies if the subscription does not exist, or lacks one of those tables.

=cut

sub wait_ready
{
	my ($sub, %opt) = @_;
	my $name = literal($opt{name} // 'sub');
	my $listed = regclass_array(@{ $opt{tables} // [] });
	my $chosen = $opt{tables} ? "srrelid = ANY ($listed)" : 'true';
	my $query = <<~"SQL";
		WITH s AS (
			SELECT s.oid FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
			WHERE subname = $name AND datname = current_database()),
		rels AS (SELECT r.* FROM pg_subscription_rel r JOIN s ON s.oid = srsubid)
		SELECT 'there is no subscription ' || $name WHERE NOT EXISTS (SELECT FROM s)
		UNION ALL
		SELECT 'there is no subscribed table ' || t FROM unnest($listed) t
		WHERE t NOT IN (SELECT srrelid FROM rels)
		UNION ALL
		SELECT concat_ws('|', srsubstate, count(*), min(srrelid::regclass::text))
		FROM rels WHERE srsubstate <> 'r' AND $chosen GROUP BY srsubstate
		SQL
	my ($ok, $unready, $errors);

	return wait_until(
		sub { "the tables of subscription $name to be ready\nlast result: $unready$errors\n" },
		sub {
			($ok, $unready, $errors) = try_sql($sub, $query, %opt);
			croak $unready if $ok && $unready =~ /^there is no /;
			return $ok && $unready eq '';
		},
		%opt);
}

=pod

=item wait_caught_up($publisher, %options)

Wait until the apply worker has passed everything committed so far, asynchronous
commits included.

=cut

sub wait_caught_up
{
	my ($pub, %opt) = @_;
	my %pub_opt = publisher_options(%opt);
	my $name = literal($opt{name} // 'sub');

	my $lsn = sql($pub, <<~'SQL', %pub_opt);
		SELECT pg_is_in_recovery() AS standby \gset
		\if :standby
			SELECT pg_last_wal_replay_lsn();
		\else
			SET synchronous_commit = local;
			SELECT pg_logical_emit_message(true, 'flush', '');
		\endif
		SQL
	return wait_sql($pub, <<~"SQL", 't', %pub_opt);
		SELECT bool_and(replay_lsn >= '$lsn') FROM pg_stat_replication
		WHERE split_part(application_name, ' - ', 1) = $name
		SQL
}

=pod

=back

=cut

1;
