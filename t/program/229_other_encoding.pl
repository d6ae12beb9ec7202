# A target with another encoding sorts names in another order.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
my $create = "CREATE DATABASE shop TEMPLATE template0 LOCALE 'C' ENCODING";

sql($m->{source}, "DROP DATABASE shop; $create 'KOI8R'");
sql($m->{target}, "$create 'UTF8'");
admin($m, 'source', <<~"SQL") for qw(0430 0432 0433 0437 0442 0446 044e);
	CREATE TABLE U&"\\$_" (id serial PRIMARY KEY);
	INSERT INTO U&"\\$_" DEFAULT VALUES;
	SQL
admin($m, 'source', <<~'SQL');
	CREATE TABLE loose (a int);
	INSERT INTO loose VALUES (1);
	SQL
cli_ok($m, 'migrate --accept=database:encoding', 0, qr/verified/, 'migrate');

# The dry run leaves the table in the publication of the way back.
cli_ok($m, 'switchover --reverse --dry-run', 0, qr/would be accepted/, 'a dry run');
admin($m, 'source', 'ALTER TABLE loose ADD b int GENERATED ALWAYS AS (a * 2) STORED');
admin($m, 'source', 'UPDATE loose SET a = 2');
wait_sql($m->{target}, 'SELECT b FROM loose', 4, db => 'shop');

admin($m, 'source', 'CREATE ROLE U&"\044f"');
cli_ok($m, 'switchover', 2, qr/SPELLED d1 on the source/,
	'a client logs in by the bytes of a name');
admin($m, 'source', 'DROP ROLE U&"\044f"');

my $sequences = "SELECT count(last_value) FROM pg_sequences WHERE schemaname = 'public'";
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
is(admin($m, 'target', $sequences), 7, 'every sequence has its value');
admin($m, 'target',
	"SELECT nextval(oid) FROM pg_class WHERE relkind = 'S' AND relnamespace = 2200");
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
is(admin($m, 'source', "$sequences AND last_value = 2"), 7, 'and has it back');

done_testing();
