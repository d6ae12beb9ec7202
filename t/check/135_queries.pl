# Each file of src/common/queries runs in psql by itself, and the model misses no catalog.
# Needs servers: 12 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $folder = "$FindBin::RealBin/../../src/common/queries";
my @queries = grep { !m{/(?:parts|follow)/} } glob "$folder/*.sql $folder/*/*.sql";

# The catalogs that the model does not read, and why.
my %unread = (
	pg_largeobject => 'contents, which the reader of large objects compares',
	pg_largeobject_metadata => 'likewise',
	pg_replication_origin => 'progress of replication',
	pg_statistic => 'made by ANALYZE',
	pg_statistic_ext_data => 'made by ANALYZE',
	pg_subscription => 'a subscription cannot be on both sides; the rule "consumer" names it',
	pg_subscription_rel => 'progress of replication');

# Those that it reads through something else.
my %read_by = (pg_partitioned_table => 'pg_get_partkeydef', pg_user_mapping => 'pg_user_mappings');

# Those that change only together with another.
my %changes_with = (
	pg_init_privs => 'pg_extension',
	pg_range => 'pg_type',
	pg_partitioned_table => 'pg_class',
	pg_shdepend => 'what depends on the role');

# The text of these files and of the parts, without comments.
sub code_of
{
	return join '', map { slurp_file($_) =~ s/^\s*--.*//mgr } @_, glob "$folder/parts/*.sql";
}

my $node;
my @versions = grep { server_root($_) } 12, 18;
for my $version (@versions ? @versions : undef)
{
	$node = new_publisher(name => 'v' . ($version // ''), version => $version);
	sql($node, <<~'SQL');
		CREATE ROLE plain LOGIN;
		CREATE TABLE t (id serial PRIMARY KEY, v text UNIQUE);
		CREATE VIEW v AS TABLE t;
		CREATE PUBLICATION migrate_postgres FOR TABLE t;
		GRANT SELECT ON t, t_id_seq TO plain;
		SQL

	# These servers lack the extension.
	for my $query (grep { slurp_file($_) !~ /\b(FROM|JOIN) syncpool\./ } @queries)
	{
		local %ENV = $node->_get_env;
		my $errors = '';

		# On 12, only a superuser can subscribe, or see which tables a subscription has.
		# Statistics are gathered only on the target.  Two more need their privileges.
		my $privileged = $query =~ /unanalyzed|try_ddl|give_extensions/
		  || ($query =~ /subscribed_tables/ && major_version($node) < 13);
		my @user = $privileged ? () : qw(-U plain);

		IPC::Run::run(
			[   $node->installed_command('psql'),
				qw(-XAtq -v ON_ERROR_STOP=1 -c BEGIN -f),
				$query, @user, 'postgres' ],
			'>',
			\my $rows,
			'2>',
			\$errors,
			init => sub { chdir $folder or die $! }) or $errors ||= 'psql failed';

		# Some need the objects that a migration has made by then.
		$errors = '' if $errors =~ /ERROR:  \w+ "(pg_temp\.)?syncpool\S*" does not exist/;
		is($errors, '', ($query =~ s{.*/queries/}{}r) . ' on ' . $node->pg_version);
	}
}

is_deeply([ grep { slurp_file($_) !~ /\A(--.*\n)+\\ir (\.\.\/)?setup\.psql\n/ } @queries ],
	[], 'each begins with a comment and the setup');

my @catalogs = grep { !$unread{$_} } split /\n/,
  sql($node, "SELECT relname FROM pg_class WHERE relnamespace = 11 AND relkind = 'r'");
my $model = code_of(glob "$folder/model/*.sql");
my $checksum = code_of("$folder/catalog_version.sql");

cmp_ok(scalar @catalogs, '>', 50, 'the catalogs are listed');
is_deeply([ grep { $model !~ /(?<!')\b$_\b/ } map { $read_by{$_} // $_ } @catalogs ],
	[], 'the model reads every other catalog');
is_deeply([ grep { !$changes_with{$_} && $checksum !~ /(?<!')\b${_}s?\b/ } @catalogs ],
	[], 'and so does its checksum');

done_testing();
