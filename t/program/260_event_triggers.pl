# The application's event triggers do not fire for the program's own statements on the target.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();

admin($m, 'source', <<~'SQL');
	CREATE TABLE audit (id serial PRIMARY KEY, tag text);
	CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
		AS 'BEGIN INSERT INTO public.audit (tag) VALUES (tg_tag); END';
	CREATE EVENT TRIGGER always ON ddl_command_end EXECUTE FUNCTION audit();
	CREATE EVENT TRIGGER replica ON ddl_command_end EXECUTE FUNCTION audit();
	ALTER EVENT TRIGGER always ENABLE ALWAYS;
	ALTER EVENT TRIGGER replica ENABLE REPLICA;
	CREATE TABLE orders (id int PRIMARY KEY);
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
admin($m, 'source', 'ALTER TABLE orders ADD note text');
cli_ok($m, 'verify', 0, qr/has the same/, 'each statement is audited once');
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
is(admin($m, 'target', 'SELECT evtname, evtenabled FROM pg_event_trigger ORDER BY 1'),
	"always|A\nreplica|R", 'the triggers are enabled as on the source');

done_testing();
