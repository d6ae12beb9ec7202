# The server in use is lost for good, and finish opens the other with all that it had parked.
# Also names that the target's other databases cannot hold, and a refusal within one version.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration(version => undef);
my ($source, $target) = @$m{qw(source target)};

sql($source,
	"DROP DATABASE shop; CREATE DATABASE shop OWNER app TEMPLATE template0 ENCODING 'SQL_ASCII'");
$target->safe_psql('template1',
	"DROP DATABASE postgres; CREATE DATABASE postgres TEMPLATE template0 ENCODING 'UTF8'");
admin($m, 'source', <<~'SQL');
	DROP SCHEMA public;
	CREATE SCHEMA public AUTHORIZATION app;
	DO $$ BEGIN EXECUTE E'CREATE TABLE "caf\xe9" ()'; END $$;
	SET ROLE app;
	CREATE DOMAIN required AS int NOT NULL;
	CREATE DOMAIN positive AS int;
	CREATE TABLE t (id int PRIMARY KEY, r required[], p positive, at date CHECK (at < current_date));
	ALTER DOMAIN positive ADD CHECK (VALUE > 0) NOT VALID;
	ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	CREATE TRIGGER always BEFORE UPDATE ON t FOR EACH ROW
		EXECUTE FUNCTION suppress_redundant_updates_trigger();
	ALTER TABLE t ENABLE ALWAYS TRIGGER always;
	REVOKE DELETE ON t FROM app;
	ALTER TABLE t ADD CONSTRAINT dropped CHECK (id > 0) NOT VALID;
	SQL

my $output = refused_first_ok($m, '', qr/names cannot be checked/, 'a name that is not UTF-8');
sql($target, $output =~ /Run (CREATE DATABASE .*) there/);

if (major_version($source) < 18)
{
	admin($m, 'source', <<~'SQL');
		CREATE TABLE parent (n int NOT NULL);
		CREATE TABLE child () INHERITS (parent);
		ALTER TABLE child ALTER n DROP NOT NULL;
		INSERT INTO child VALUES (NULL);
		SQL
	refused_first_ok($m, '', qr/child: .* not-null constraint/, 'a NOT NULL that a restore adds');
	admin($m, 'source', 'DROP TABLE parent CASCADE');
}
cli_ok($m, 'migrate', 0, qr/copied and verified/, 'the hint works');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
unlike(dump_of($m, 'source'), qr/ALWAYS TRIGGER always/, 'the source does without the trigger');

$m->{from} = 'target';
deploy($m, <<~'SQL');
	ALTER TABLE t DROP CONSTRAINT dropped;
	ALTER TABLE t RENAME TO renamed;
	ALTER DOMAIN required RENAME TO needed;
	CREATE TABLE new (id int PRIMARY KEY);
	ALTER TABLE new ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	CREATE TRIGGER replica BEFORE UPDATE ON new FOR EACH ROW
		EXECUTE FUNCTION suppress_redundant_updates_trigger();
	ALTER TABLE new ENABLE REPLICA TRIGGER replica;
	ALTER DOMAIN positive ADD CONSTRAINT small CHECK (VALUE < 9) NOT VALID;
	ALTER TABLE new RENAME TO newer;
	SQL
is_deeply([ await_replay($m) ], [], 'it follows changes of what is parked');
my @schema = qw(--schema-only --no-publications --no-subscriptions --exclude-table=caf*);
my $expected = dump_of($m, 'target', @schema);

admin($m, 'source', 'ALTER SUBSCRIPTION migrate_shop_back DISABLE');
$m->{options} = [ '--target=' . $target->connstr('postgres') ];
cli_ok($m, 'finish --lift-fence', 0, qr/sequences.*removed/s, 'finish without the target');
ok(takes_writes($m, 'source'), 'the source is open');
same_text_ok(dump_of($m, 'source', @schema), $expected, 'and has what the target had');

done_testing();
