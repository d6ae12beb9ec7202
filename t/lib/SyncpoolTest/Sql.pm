
=pod

=head1 NAME

SyncpoolTest::Sql - run SQL on a node

=head1 FUNCTIONS

=cut

package SyncpoolTest::Sql;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Open3;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT = qw(sql disconnect sql_error open_session send_sql);
our @EXPORT_OK = qw(literal regclass_array publisher_options try_sql);

sub publisher_options
{
	my (%opt) = @_;
	return (%opt, db => $opt{pub_db} // $opt{db});
}

sub literal
{
	my ($text) = @_;
	$text =~ s/'/''/g;
	return "'$text'";
}

sub regclass_array
{
	my (@tables) = @_;
	return 'ARRAY[' . join(',', map { literal($_) } @tables) . ']::regclass[]';
}

=pod

=over

=item sql($node, $sql, %options)

Run statements and return their output, unaligned.  Dies on an error.

Starting psql costs far more than most statements do, so one stays connected to each
database, and its session is reset after each call.  Statements that concern whole
databases, the settings of later sessions or those of psql first end the node's
sessions, and get one of their own.

=cut

my $needs_own_session = qr/
	\b(?:CREATE|ALTER|DROP) \s+ DATABASE\b | \bALTER \s+ (?:ROLE|USER)\b | \bpg_reload_conf\b
	| \\(?:connect|set)\b/x;
my $application_name = $ENV{PGAPPNAME};
my $end_of_output = "-- end of output --\n";

# By node name and database: the psql that stays connected.
my %kept;

sub _start_psql
{
	my ($node, $db) = @_;
	my $psql = { errors => $node->basedir . '/psql.err', script => $node->basedir . '/psql.sql' };

	local $ENV{PGAPPNAME} = $application_name;
	local $ENV{PGOPTIONS} = '';
	open my $errors, '>>', $psql->{errors} or croak "could not open \"$psql->{errors}\": $!";
	$psql->{pid} = open3($psql->{in}, $psql->{out}, '>&' . fileno $errors,
		'psql', '-XAtq', '--set=ON_ERROR_STOP=1', '--file=-', $node->connstr($db));
	return $psql;
}

sub _stop_psql
{
	my ($psql) = @_;

	local $SIG{PIPE} = 'IGNORE';
	close $psql->{in};
	waitpid $psql->{pid}, 0;
	return;
}

# Returns whether psql survived the command, and its output.  $afterwards is not awaited.
sub _ask_psql
{
	my ($psql, $command, $afterwards) = @_;

	local $SIG{PIPE} = 'IGNORE';
	local $/ = $end_of_output;
	print { $psql->{in} } "$command\n\\echo $end_of_output", $afterwards // '';
	my $output = readline($psql->{out}) // '';
	my $survived = chomp $output;
	return ($survived, $output);
}

# Returns whether the statements succeeded, their output and their messages.
sub try_sql
{
	my ($node, $sql, %opt) = @_;
	my $db = $opt{db} // 'postgres';

	if ($sql =~ $needs_own_session)
	{
		disconnect($node);
		my ($status, @output) = $node->psql($db, $sql);
		return ($status == 0, @output);
	}

	# The server may have ended the session since the last call.
	my $psql = delete $kept{ $node->name }{$db};
	if ($psql && !(_ask_psql($psql, ';'))[0])
	{
		_stop_psql($psql);
		undef $psql;
	}
	my $since = -s $node->basedir . '/psql.err' || 0;
	$psql //= _start_psql($node, $db);

	unlink $psql->{script};
	append_to_file($psql->{script}, $sql);
	my ($ok, $output) =
	  _ask_psql($psql, '\include ' . literal($psql->{script}), "DISCARD ALL;\n");
	if ($ok) { $kept{ $node->name }{$db} = $psql }
	else { _stop_psql($psql) }

	chomp $output;
	return ($ok, $output, slurp_file($psql->{errors}, $since));
}

sub sql
{
	my ($node, $sql, %opt) = @_;
	my ($ok, $output, $messages) = try_sql($node, $sql, %opt);

	croak "$messages\nwhile running on " . $node->name . ": $sql" unless $ok;
	note $messages if length $messages;
	return $output;
}

=pod

=item disconnect($node)

End the sessions that C<sql> has kept, where idle connections would be in the way.

=cut

sub disconnect
{
	my ($node) = @_;
	_stop_psql($_) for values %{ delete $kept{ $node->name } // {} };
	return;
}

=pod

=item sql_error($node, $sql, %options)

Run statements that may fail, in a new session, and return their errors, warnings and
notices.

=cut

sub sql_error
{
	my ($node, $sql, %opt) = @_;

	disconnect($node) if $sql =~ $needs_own_session;
	my (undef, undef, $stderr) = $node->psql($opt{db} // 'postgres', $sql);
	return $stderr;
}

=pod

=item open_session($node, %options)

A psql that stays connected, also after an error: a
PostgreSQL::Test::BackgroundPsql, with C<query_safe>, C<query> and C<quit>.

=cut

sub open_session
{
	my ($node, %opt) = @_;
	my $session = $node->background_psql($opt{db} // 'postgres', on_error_stop => 0);
	$session->set_query_timer_restart;
	return $session;
}

=pod

=item send_sql($session, $sql)

Start a statement that is expected to block, and return at once.  The session's
next C<query> waits for it and includes its output.

=cut

sub send_sql
{
	my ($session, $sql) = @_;
	$session->query_until(qr/sending\n/, "\\echo sending\n$sql;\n");
	return;
}

=pod

=back

=cut

1;
