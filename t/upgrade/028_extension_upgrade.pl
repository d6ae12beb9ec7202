# This library under the SQL definitions of 1.0 and 1.1, and ALTER EXTENSION UPDATE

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

my @releases = qw(1.0 1.1);
my $install_old = "CREATE EXTENSION pg_syncpool VERSION '$releases[-1]'";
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
isnt($fresh->[0], $releases[-1], 'a fresh install has the new version');

my $default_privileges = <<~'SQL';
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO favored, PUBLIC;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO favored;
	ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC
	SQL
my %histories = (
	updated => "$install_old; $update",
	updated_from_first => "CREATE EXTENSION pg_syncpool VERSION '$releases[0]'; $update",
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
	create_tables($pub, $sub, count => 2, keyless => 2),
	create_tables($pub, $sub, prefix => 'big', rows => 5000));
my $outdated = qr/has not been updated to version .*ALTER EXTENSION pg_syncpool UPDATE/s;

for my $release (@releases)
{
	my $since = log_position($sub);

	sql($sub, "CREATE EXTENSION pg_syncpool VERSION '$release'");
	subscribe($pub, $sub, with => 'disable_on_error');
	$sub->wait_for_log($outdated, $since);
	like(
		sql($sub, 'SELECT waiting_for FROM syncpool.progress'),
		qr/ALTER EXTENSION pg_syncpool UPDATE/,
		"$release: progress says what the tables wait for");
	is(sql($sub, 'SELECT DISTINCT state, attempts FROM syncpool.tables'),
		'queued|0', "$release: no table is begun");
	is(sql($sub, "SELECT syncpool.wait('sub', '1 ms')"), 'f', "$release: wait times out");

	# Every view can be read, and every other function refuses.
	for my $view (split /\n/,
		sql($sub, "SELECT viewname FROM pg_views WHERE schemaname = 'syncpool'"))
	{
		is(sql($sub, "SELECT count(v::text) = count(*) FROM syncpool.$view v"),
			't', "$release: $view");
	}
	for my $call (split /\n/, sql($sub, <<~'SQL'))
		SELECT format('%s(%s)', proname, (SELECT string_agg(CASE t::regtype::text
				WHEN 'name' THEN '''sub''' WHEN 'boolean' THEN 'false' WHEN 'bigint' THEN '1'
				WHEN 'text[]' THEN '''{}''' ELSE '''t1''' END, ', ') FROM unnest(proargtypes) t))
		FROM pg_proc WHERE pronamespace = 'syncpool'::regnamespace AND proname !~ '^(get_|wait)'
		SQL
	{
		like(($sub->psql('postgres', "SELECT * FROM syncpool.$call"))[2],
			$outdated, "$release: $call");
	}

	# Commands on subscriptions and tables work.
	subscribe($pub, $sub, name => 'other', with => 'enabled = false');
	sql($sub, 'DROP SUBSCRIPTION other');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	sql($sub, 'CREATE TABLE passing (); DROP TABLE passing');
	change_rows($pub, @tables);

	sql($sub, $update);
	sync_ok($pub, $sub, "$release, updated");
	is(sql($sub, 'SELECT max(attempts) FROM syncpool.tables'),
		'1', "$release: at the first attempt");
	is_deeply(description('postgres'), $fresh, "$release, updated: as a fresh install");
	unsubscribe($sub);
	sql($sub, 'DROP EXTENSION pg_syncpool');
}

done_testing();
