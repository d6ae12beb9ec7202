# Encodings, output settings and awkward names.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my ($pub, $sub) = new_trial_nodes();

for my $case (
	[qw(LATIN1 UTF8 größe)], [qw(UTF8 EUC_JP 表示)],
	[qw(SQL_ASCII UTF8 größe)], [qw(LATIN1 SQL_ASCII size)])
{
	my ($from, $to, $word) = @$case;
	my $trial = new_trial($pub, $sub, lc "${from}_$to", pub_encoding => $from, sub_encoding => $to);
	my $value = $to eq 'SQL_ASCII' ? 'größe' : $word;

	# The first table is copied in binary, the second as text.
	$trial->everywhere(<<~"SQL");
		CREATE TABLE "$word" ("$word" text PRIMARY KEY, list text[], doc jsonb);
		CREATE TABLE named (LIKE "$word" INCLUDING ALL, n name DEFAULT '$word');
		SQL
	$trial->on_publisher(<<~"SQL");
		INSERT INTO "$word" VALUES ('$value', '{$value}', '["$value"]'), ('no $value', NULL, NULL);
		INSERT INTO named SELECT * FROM "$word";
		CREATE PUBLICATION pub FOR TABLE "$word" WHERE ("$word" <> 'no $value'), named;
		SQL
	$trial->sync_ok(changes => <<~"SQL");
		INSERT INTO "$word" VALUES ('$value 2');
		DELETE FROM named WHERE "$word" = 'no $value';
		SQL

	my $bytes = qq{SELECT encode(convert_to("$word", '%s'), 'hex') FROM named};
	is( $trial->query(sprintf($bytes, $to)),
		$trial->on_publisher(sprintf($bytes, $to)),
		"$from to $to: the text arrives");
}

{
	my $trial = new_trial($pub, $sub, 'styles');
	my $columns = 'id int PRIMARY KEY, d date, at timestamptz, i interval, f float8, b bytea';

	# The oid column keeps the copy from choosing binary.
	$trial->everywhere("CREATE TABLE as_binary ($columns); CREATE TABLE as_text ($columns, o oid)");
	$trial->on_publisher(<<~'SQL');
		CREATE PROCEDURE fill(k int) LANGUAGE sql BEGIN ATOMIC
			INSERT INTO as_binary VALUES (k, '2020-02-03', '2020-02-03 04:05:06+00',
				'-1 day -2 hours', 0.1::float8 + 0.2, '\x5c00');
			INSERT INTO as_text SELECT * FROM as_binary WHERE id = k;
		END;
		CALL fill(1);
		CREATE PUBLICATION pub FOR TABLE as_binary, as_text
			WHERE (d = '2020-02-03' AND f = 0.30000000000000004 AND i = '-1 day -2 hours')
			WITH (publish = insert);
		ALTER DATABASE styles SET DateStyle = 'SQL, DMY';
		ALTER DATABASE styles SET IntervalStyle = sql_standard;
		ALTER DATABASE styles SET extra_float_digits = -10;
		ALTER DATABASE styles SET TimeZone = 'Asia/Kolkata';
		ALTER DATABASE styles SET bytea_output = escape;
		SQL
	$trial->on_subscribers(<<~'SQL');
		ALTER DATABASE :DBNAME SET DateStyle = 'Postgres, MDY';
		ALTER DATABASE :DBNAME SET IntervalStyle = iso_8601;
		ALTER DATABASE :DBNAME SET TimeZone = 'America/Lima';
		SQL
	$trial->sync_ok(changes => 'CALL fill(2)');
	is($trial->query(<<~"SQL"), '2', "$_: values survive the servers' styles")
		SELECT count(*) FROM $_ WHERE d = '2020-02-03' AND at = '2020-02-03 04:05:06+00'
			AND i = '-26 hours' AND f = 0.30000000000000004 AND b = '\\x5c00'
		SQL
	  for qw(as_binary as_text);
}

sub quoted
{
	my ($name) = @_;
	return '"' . $name =~ s/"/""/gr . '"';
}

sub literal
{
	my ($text) = @_;
	return "E'" . $text =~ s/(['\\])/$1$1/gr . "'";
}

# With a backslash in a publication's name, core's apply worker on 15 cannot start.
sub publication
{
	my ($name) = @_;
	return quoted($name =~ tr{\\}{/}r);
}

my @names = (
	'Upper Case', 'a.b,c', "new\nline", 'select', 'back\slash\\', '%s%n$1{}', '表' x 21,
	q{"; DROP TABLE canary; --},
	q{'); DROP TABLE canary; --});

# Each name is a schema, a table, a column, an index, a type, a publication and
# a value in a row filter.
for my $conforming (qw(on off))
{
	my $trial = new_trial($pub, $sub, "names_$conforming");
	my ($schema, $source, $changes, $counts);

	for my $name (@names)
	{
		my ($q, $text, $publication) = (quoted($name), literal($name), publication($name));

		$schema .= <<~"SQL";
			CREATE SCHEMA $q;
			CREATE TABLE $q.$q ($q text PRIMARY KEY, id int);
			CREATE TABLE $q.plain ($q $q.$q);
			SQL
		$source .= <<~"SQL";
			INSERT INTO $q.$q VALUES ($text, 1), ('filtered', 1);
			INSERT INTO $q.plain SELECT t FROM $q.$q t;
			CREATE PUBLICATION $publication FOR TABLE $q.$q ($q, id) WHERE ($q = $text), $q.plain;
			SQL
		$changes .= "UPDATE $q.$q SET id = 2;\n";
		$counts .= "SELECT sum(id) FROM $q.$q;\n";
	}
	$trial->everywhere("CREATE TABLE canary ();\n$schema");
	$trial->on_publisher($source . <<~"SQL");
		ALTER DATABASE :DBNAME SET standard_conforming_strings = $conforming;
		ALTER DATABASE :DBNAME SET escape_string_warning = off;
		SQL

	$trial->sync_ok(publication => join(', ', map { publication($_) } @names), changes => $changes);
	is($trial->query($counts), join("\n", ('2') x @names), 'each filter lets its one row pass');
	is($trial->on_publisher("SELECT to_regclass('canary')"), 'canary', 'no name was run as SQL');
}

# The same for the objects that a subscription is made of.
{
	my $name = qq{O'dd "one",\n.\\ } . '表' x 16;
	my ($q, $text) = (quoted($name), literal($name));
	my $plain = q{It's "a", b.\\ } . '表' x 16;
	my $conninfo = literal(
		join(
			' ', $pub->connstr, map { "$_='" . $plain =~ s/(['\\])/\\$1/gr . "'" } qw(dbname user))
	);
	my $connect = '\connect ' . quoted($plain) . "\n";
	my $since = log_position($sub);

	sql($_, sprintf(<<~'SQL', quoted($plain), $connect)) for $pub, $sub;
		CREATE ROLE %1$s SUPERUSER LOGIN;
		CREATE DATABASE %1$s;
		%2$s
		CREATE TABLE t (id int PRIMARY KEY);
		SQL
	sql($pub, $connect . 'INSERT INTO t VALUES (1); CREATE PUBLICATION pub FOR ALL TABLES');
	is(sql($sub, $connect . <<~"SQL"), "t\n1", 'a database, a role and a subscription');
		CREATE EXTENSION pg_syncpool;
		SET ROLE @{[ quoted($plain) ]};
		CREATE SUBSCRIPTION $q CONNECTION $conninfo PUBLICATION pub WITH (slot_name = odd);
		SELECT syncpool.wait($text, '$PostgreSQL::Test::Utils::timeout_default s');
		TABLE t;
		DROP SUBSCRIPTION $q;
		SQL
	core_sync_unused_ok($sub, 'names', since => $since);
	no_leftovers_ok($pub, $sub, 'names');
}

done_testing();
