
=pod

=head1 NAME

SyncpoolTest::Bouncer - a PgBouncer in front of a server

=head1 FUNCTIONS

=over

=item start_bouncer($node, $database, $user, $settings)

Returns the connection string that leads through it, without a database, and the file that
says where the database is.  The test needs a line C<# Needs PgBouncer>.

=item stop_bouncer()

=back

=cut

package SyncpoolTest::Bouncer;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use SyncpoolTest::Wait;

our @EXPORT = qw(start_bouncer stop_bouncer);

my $bouncer;

sub stop_bouncer
{
	local $?;
	return unless $bouncer;
	$bouncer->signal('QUIT');
	$bouncer->finish;
	undef $bouncer;
	return;
}

END { stop_bouncer() }

sub start_bouncer
{
	my ($node, $database, $user, $settings) = @_;
	my $dir = PostgreSQL::Test::Utils::tempdir_short();
	my $port = PostgreSQL::Test::Cluster::get_free_port();

	append_to_file("$dir/users", qq{"$user" ""\n});
	append_to_file("$dir/route", "$database = host=@{[ $node->host ]} port=@{[ $node->port ]}\n");
	append_to_file("$dir/ini", <<~"INI");
		[databases]
		%include $dir/route
		[pgbouncer]
		unix_socket_dir = $dir
		listen_port = $port
		auth_type = trust
		auth_file = $dir/users
		admin_users = $user
		server_round_robin = 1
		$settings
		INI
	$bouncer = IPC::Run::start([ $ENV{SYNCPOOL_PGBOUNCER}, "$dir/ini" ],
		'<', \undef, '>>', "$PostgreSQL::Test::Utils::test_logfile.pgbouncer", '2>&1');
	wait_until('PgBouncer to listen', sub { -S "$dir/.s.PGSQL.$port" });
	return ("host=$dir port=$port user=$user", "$dir/route");
}

1;
