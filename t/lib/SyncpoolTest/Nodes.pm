
=pod

=head1 NAME

SyncpoolTest::Nodes - start publishers and subscribers

=head1 FUNCTIONS

=cut

package SyncpoolTest::Nodes;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use Fcntl qw(LOCK_EX);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use SyncpoolTest::Sql qw(:DEFAULT literal);
use SyncpoolTest::Wait;

our @EXPORT = qw(server_root new_publisher new_subscriber major_version reload_settings);

=pod

=over

=item server_root($version)

Where that major version is installed, or undef, in which case the test should
skip.  C<make test> provides the versions that a test file names in a line such as
C<# Needs servers: 14 18>.  From 15 on they have the extension installed.

=cut

sub server_root
{
	my ($version) = @_;
	return $ENV{"SYNCPOOL_PG${version}_ROOT"};
}

# Run initdb once for all test files, and copy the result.  Each node name has its
# own template, so that the nodes of one test differ in their system identifiers.
sub _init_node
{
	my ($node, @options) = @_;
	my $template = "$PostgreSQL::Test::Utils::tmp_check/"
	  . join('_', 'template', $node->name, $node->pg_version, @options);

	open my $lock, '>', "$template.lock" or croak "could not create \"$template.lock\": $!";
	flock $lock, LOCK_EX or croak "could not lock \"$template.lock\": $!";
	if (!-d $template)
	{
		$node->init(
			allows_streaming => 'logical',
			extra => [ '--no-locale', '--encoding=UTF8', @options ]);
		system_or_bail('cp', '-RPp', $node->data_dir, "$template.$$");
		rename "$template.$$", $template or croak "could not create \"$template\": $!";
		return;
	}
	close $lock;

	mkdir $_ for $node->backup_dir, $node->archive_dir;
	system_or_bail('cp', '-RPp', $template, $node->data_dir);
	$node->append_conf('postgresql.conf', 'port = ' . $node->port);
	$node->append_conf('postgresql.conf', 'unix_socket_directories = ' . literal($node->host))
	  if $node->host =~ m{^/};
	return;
}

sub _new_node
{
	my ($role_conf, %opt) = @_;

	my @install;
	if (defined $opt{version})
	{
		my $root = server_root($opt{version}) // croak "PostgreSQL $opt{version} is not available";
		@install = (install_path => $root);
	}

	my $node = PostgreSQL::Test::Cluster->new($opt{name}, @install);
	_init_node($node, @{ $opt{initdb} // [] });
	$node->append_conf(
		'postgresql.conf',
		join("\n",
			'shared_buffers = 32MB',
			'max_connections = 100',
			'max_wal_size = 1GB',
			'max_wal_senders = 20',
			'max_replication_slots = 20',
			'wal_log_hints = off',
			'wal_init_zero = off',
			'wal_retrieve_retry_interval = 100ms',
			@$role_conf,
			$opt{conf} // ''));
	$node->start if $opt{start} // 1;
	return $node;
}

=pod

=item new_publisher(%options)

Start a stock server that logs every statement.  Options: C<name> (of the node),
C<conf> (lines for postgresql.conf), C<version> (another major version),
C<initdb> (a list of further arguments), C<< start => 0 >>.

=cut

sub new_publisher
{
	my (%opt) = @_;
	return _new_node([], name => 'publisher', %opt);
}

=pod

=item new_subscriber(%options)

Start a server with the library preloaded and the extension created in database
C<postgres>.  Options as above, and C<< extension => 0 >> or C<< preload => 0 >> to
leave those out.

=cut

sub new_subscriber
{
	my (%opt) = @_;
	my $preload = $opt{preload} // 1;

	my @conf = ('log_statement = ddl');
	push @conf, "shared_preload_libraries = 'pg_syncpool'" if $preload;

	my $node = _new_node(\@conf, name => 'subscriber', %opt);
	sql($node, 'CREATE EXTENSION pg_syncpool')
	  if ($opt{start} // 1) && ($opt{extension} // $preload);
	return $node;
}

=pod

=item major_version($node)

The node's major version, as a number.

=cut

sub major_version
{
	my ($node) = @_;
	return $node->pg_version->major;
}

=pod

=item reload_settings($node, %settings)

Change settings for all processes.  Write each value as SHOW prints it.

=cut

sub reload_settings
{
	my ($node, %settings) = @_;
	my @names = sort keys %settings;

	sql($node,
		join('', map { "ALTER SYSTEM SET $_ = '$settings{$_}';\n" } @names)
		  . 'SELECT pg_reload_conf()');
	wait_sql($node,
		'SELECT ' . join(' AND ', map { "current_setting('$_') = '$settings{$_}'" } @names));
	return;
}

=pod

=back

=cut

1;
