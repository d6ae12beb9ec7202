
=pod

=head1 NAME

SyncpoolTest::Tables - create and change tables

=head1 FUNCTIONS

=cut

package SyncpoolTest::Tables;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use SyncpoolTest::Sql qw(:DEFAULT publisher_options try_sql);

our @EXPORT = qw(create_tables create_collations change_rows update_rows one_of);

=pod

=over

=item create_tables($publisher, $subscriber, %options)

Create tables C<t1>, C<t2>, ... on both nodes, fill the publisher's and return the
names.  The columns are C<id int, n bigint, note text, at timestamptz>.  Options:
C<count> (1), C<rows> (100), C<prefix> (C<t>), and C<keyless>, how many of the
tables, counted from the last, have REPLICA IDENTITY FULL instead of a primary key.
Either node may be undef.

=cut

sub create_tables
{
	my ($pub, $sub, %opt) = @_;
	my $count = $opt{count} // 1;
	my $rows = $opt{rows} // 100;
	my @tables = map { ($opt{prefix} // 't') . $_ } 1 .. $count;

	my $schema = my $data = "SET log_statement = none;\n";
	for my $i (0 .. $#tables)
	{
		my $table = $tables[$i];
		my $key = $i < $count - ($opt{keyless} // 0) ? 'PRIMARY KEY' : '';

		$schema .= "CREATE TABLE $table " . "(id int $key, n bigint, note text, at timestamptz);\n";
		$schema .= "ALTER TABLE $table REPLICA IDENTITY FULL;\n" unless $key;
		$data .= "INSERT INTO $table SELECT g, $i, md5(g || '$table'), now() "
		  . "FROM generate_series(1, $rows) g;\n";
	}
	sql($pub, $schema . $data, publisher_options(%opt)) if $pub;
	sql($sub, $schema, %opt) if $sub;
	return @tables;
}

=pod

=item change_rows($publisher, @tables)

Insert, update and delete in each table, in one transaction that shows in a table
without a key if it is lost or applied twice.

=cut

my $changes = 0;

sub change_rows
{
	my ($pub, @tables) = @_;
	my $id = 1_000_000 + 2 * ++$changes;
	my @statements = map {
		(   "INSERT INTO $_ (id, n) VALUES ($id, 0), ($id + 1, 0);",
			"UPDATE $_ SET n = n + 1 WHERE id = 1;",
			"DELETE FROM $_ WHERE id = $id;")
	} @tables;

	sql($pub, "BEGIN; @statements COMMIT");
	return;
}

=pod

=item update_rows($publisher, @tables)

Update the first ten rows of each table, in a transaction for each.

=cut

sub update_rows
{
	my ($pub, @tables) = @_;
	sql($pub, join('', map { "UPDATE $_ SET n = n + 1 WHERE id <= 10;" } @tables));
	return;
}

=pod

=item create_collations($node)

Create collations of each provider, and return the names of those that this server and
system have.  C<make test> provides the locales for C<libc_en> and C<libc_cs>.

=cut

sub create_collations
{
	my ($node) = @_;
	my @definitions = (
		libc_en => "locale = 'en_US.UTF-8'",
		libc_cs => "locale = 'cs_CZ.UTF-8'",
		libc_c => "locale = 'C.UTF-8'",
		icu_en => "provider = icu, locale = 'en-US'",
		icu_da => "provider = icu, locale = 'da-u-ka-shifted'",
		icu_caseless => "provider = icu, locale = 'und-u-ks-level2', deterministic = false",
		builtin => "provider = builtin, locale = 'C.UTF-8'",
		posix => "locale = 'POSIX'");
	my @names;

	while (my ($name, $definition) = splice @definitions, 0, 2)
	{
		push @names, $name
		  if (try_sql($node, "CREATE COLLATION IF NOT EXISTS $name ($definition)"))[0];
	}
	return @names;
}

=pod

=item one_of(@choices)

One of them, at random.

=cut

sub one_of
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

=pod

=back

=cut

1;
