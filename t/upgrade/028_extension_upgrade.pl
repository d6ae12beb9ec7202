# This library under the SQL definitions of 1.0, and ALTER EXTENSION UPDATE

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(extension => 0, conf => <<~'CONF');
	syncpool.split_threshold = 256kB
	syncpool.defer_indexes_threshold = 80kB
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my $install_old = "CREATE EXTENSION pg_syncpool VERSION '1.0'";
my $update = 'ALTER EXTENSION pg_syncpool UPDATE';

# The extension's objects, and what each kind of role may do with them.
sub description
{
	my ($db) = @_;

	return [ split /\n/, sql($sub, <<~'SQL', db => $db) ];
		SELECT extversion FROM pg_extension WHERE extname = 'pg_syncpool';
		SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
		JOIN pg_extension e ON e.oid = refobjid AND extname = 'pg_syncpool'
		WHERE deptype = 'e' ORDER BY 1;
		SELECT pg_get_functiondef(oid), obj_description(oid, 'pg_proc') FROM pg_proc
		WHERE pronamespace = 'syncpool'::regnamespace ORDER BY 1;
		SELECT relname, relkind, reloptions, obj_description(c.oid, 'pg_class'),
			CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) WHEN 'i' THEN pg_get_indexdef(c.oid) END,
			attname, atttypid::regtype, col_description(c.oid, attnum)
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
		WHERE relnamespace = 'syncpool'::regnamespace ORDER BY relname, attnum;

		SELECT concat_ws(' ', role, 'may', action)
		FROM unnest('{favored,plain,pg_monitor}'::name[]) role, LATERAL (
			SELECT p || ' ' || relname FROM pg_class c,
				unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,REFERENCES,TRIGGER}'::text[]) p
			WHERE relnamespace = 'syncpool'::regnamespace AND relkind <> 'i'
				AND has_table_privilege(role, c.oid, p)
			UNION ALL
			SELECT 'EXECUTE ' || oid::regprocedure FROM pg_proc
			WHERE pronamespace = 'syncpool'::regnamespace
				AND has_function_privilege(role, oid, 'EXECUTE')
			UNION ALL
			SELECT p FROM unnest('{USAGE,CREATE}'::text[]) p
			WHERE has_schema_privilege(role, 'syncpool', p)) a (action)
		ORDER BY 1
		SQL
}

sql($sub, 'CREATE ROLE favored; CREATE ROLE plain; CREATE DATABASE fresh');
sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'fresh');
my $fresh = description('fresh');
isnt($fresh->[0], '1.0', 'a fresh install has the new version');

my $default_privileges = <<~'SQL';
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO favored, PUBLIC;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO favored;
	ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC
	SQL
my %histories = (
	updated => "$install_old; $update",
	defaults_before_install => "$default_privileges; CREATE EXTENSION pg_syncpool",
	defaults_before_update => "$install_old; $default_privileges; $update");

for my $db (sort keys %histories)
{
	my $dump = $sub->basedir . "/$db.sql";

	sql($sub, "CREATE DATABASE $db; CREATE DATABASE ${db}_restored");
	sql($sub, $histories{$db}, db => $db);
	is_deeply(description($db), $fresh, "$db: as a fresh install");

	system_or_bail('pg_dump', "--file=$dump", $sub->connstr($db));
	system_or_bail('psql', '-Xq', '--set=ON_ERROR_STOP=1', "--file=$dump",
		$sub->connstr("${db}_restored"));
	is_deeply(description("${db}_restored"), $fresh, "$db: also after dump and restore");
}

my $pub = new_publisher();
my @tables = (
	create_tables($pub, $sub, count => 4, keyless => 2),
	create_tables($pub, $sub, prefix => 'medium', rows => 1200),
	create_tables($pub, $sub, prefix => 'big', rows => 5000));
sql($_, 'CREATE SEQUENCE counter OWNED BY t1.id') for $pub, $sub;
sql($pub, "SELECT setval('counter', 42)");

# Every view and function of 1.0, before the update.
{
	my $since = log_position($sub);

	sql($sub, $install_old);
	subscribe($pub, $sub, with => 'enabled = false');
	is(sql($sub, "SELECT problem FROM syncpool.check('sub') WHERE relid IS NOT NULL"),
		'', '1.0: check');
	sql($sub, "SELECT syncpool.prioritize('sub', 't3')");
	is(sql($sub, 'SELECT relid::regclass FROM syncpool.table_catalog WHERE priority <> 0'),
		't3', '1.0: prioritize');
	for my $pooled (qw(f t))
	{
		sql($sub, "SELECT syncpool.set_enabled('sub', '$pooled')");
		is(sql($sub, 'SELECT pooled FROM syncpool.progress'), $pooled, "1.0: set_enabled($pooled)");
	}

	set_stop_point($sub, 'before-cutover', 'wait', 't1');
	sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
	my $worker = wait_stop_point($sub, 'before-cutover');
	change_rows($pub, @tables);
	is(sql($sub, <<~"SQL"), 'sub|catching up|100|t|6', '1.0: the four views, in mid-sync');
		SELECT w.subname, t.state, t.rows_copied, s.tables > 0, p.tables_total
		FROM syncpool.workers w, syncpool.slots s, syncpool.tables t, syncpool.progress p
		WHERE w.pid = $worker AND s.pid = $worker AND t.relid = 't1'::regclass
		SQL
	is(sql($sub, "SELECT syncpool.wait('sub', '1 ms')"), 'f', '1.0: wait times out');
	clear_stop_point($sub, 'before-cutover');
	is(sql($sub, "SELECT syncpool.wait('sub', '$PostgreSQL::Test::Utils::timeout_default s')"),
		't', '1.0: wait');
	sync_ok($pub, $sub, '1.0');
	is(sql($sub, "SELECT * FROM syncpool.sync_sequences('sub')"),
		'counter|42', '1.0: sync_sequences');

	sql($sub, 'DELETE FROM t2 WHERE id = 7');
	is(sql($sub, "SELECT relid, result FROM syncpool.verify('sub') WHERE result <> 'equal'"),
		't2|different', '1.0: verify');
	unlike(slurp_file($sub->logfile, $since), qr/ERROR:(?!.*is active for PID)/, '1.0: no error');

	set_stop_point($sub, 'during-copy', 'error-always', 't2');
	sql($sub, "SELECT syncpool.resync('sub', 't2', 'big1')");
	wait_sql($sub, "SELECT relid FROM syncpool.tables WHERE state = 'failing'", 't2');
	clear_stop_point($sub, 'during-copy');
	sql($sub, "SELECT syncpool.retry('sub')");
	sync_ok($pub, $sub, '1.0: resync and retry');
	indexes_ok($sub, '1.0');
	unsubscribe($sub);
}

# The update, while a worker is at each step.
for my $case (
	(   map { [ $_, 't4' ] }
		qw(before-record during-copy before-copy-commit after-copy-commit before-cutover
		before-cutover-commit)),
	map { [ $_, 'big1' ] } qw(during-copy before-copy-commit))
{
	my ($point, $table) = @$case;
	my $name = "updated with $table at $point";

	sql($sub, "DROP EXTENSION pg_syncpool; $install_old");
	hold_at($pub, $sub, $point, $table);
	change_rows($pub, @tables);
	run_and_release($sub, $update, $point);
	change_rows($pub, @tables);
	sync_ok($pub, $sub, $name);
	is(sql($sub, 'SELECT max(failures) FROM syncpool.table_catalog'), '0', "$name: no failure");
	unsubscribe($sub);
}
is_deeply(description('postgres'), $fresh, 'updated in mid-sync: as a fresh install');

done_testing();
