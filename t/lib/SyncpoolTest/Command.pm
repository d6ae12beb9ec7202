
=pod

=head1 NAME

SyncpoolTest::Command - helpers for the tests of the program pg_syncpool

=head1 DESCRIPTION

A migration is a hash with the nodes C<source> and C<target> and the database C<db>.
It may also name the C<user> for the source, C<options> for every command, and another
C<program>.

=over

=cut

package SyncpoolTest::Command;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

our @EXPORT = qw(
  new_migration cli cli_ok refused_first_ok start_cli finish_cli suspend_cli
  admin dump_of same_text_ok same_contents_ok takes_writes traces_ok keep_standby fail_over
  create_ledger start_client wait_acknowledged stop_client nothing_lost_ok
);

=pod

=item new_migration(%options)

Start both servers: the source on version 15 if the test names it under C<Needs servers>,
and the target on the version under test.  Options: C<db> (C<shop>), which is created
on the source with the role C<app> as its owner, C<conf>, C<follow> (0 gives each
C<migrate> the option C<--no-follow-schema>), and C<version> (the source's;
undef for the one under test).

=cut

my $migrations = 0;

sub new_migration
{
	my (%opt) = @_;
	my $db = $opt{db} // 'shop';
	my $conf = "log_statement = ddl\nmax_prepared_transactions = 2\n" . ($opt{conf} // '');
	my $version = exists $opt{version} ? $opt{version} : server_root(15) && 15;
	my $suffix = ++$migrations > 1 ? $migrations : '';
	my $source = new_publisher(name => "source$suffix", version => $version, conf => $conf);
	my $target = new_subscriber(name => "target$suffix", extension => 0, conf => $conf);

	sql($source, "CREATE ROLE app LOGIN; CREATE DATABASE $db OWNER app");
	return { source => $source, target => $target, db => $db, follow => $opt{follow} // 1 };
}

=pod

=item start_cli($migration, @arguments), finish_cli($process)

Run the program in the background; wait for it, and return its exit status and all
of its output.

=item cli($migration, @arguments)

Both of these.

=cut

sub start_cli
{
	my ($migration, @arguments) = @_;
	my $source = $migration->{source}->connstr($migration->{db});
	my $process = { output => '' };

	push @arguments, '--no-follow-schema'
	  if !($migration->{follow} // 1) && ($arguments[0] // '') eq 'migrate';
	$source .= " user=$migration->{user}" if $migration->{user};
	$process->{harness} = IPC::Run::start(
		[   $migration->{program} // 'pg_syncpool',
			"--source=$source",
			'--target=' . $migration->{target}->connstr($migration->{db}),
			@{ $migration->{options} // [] }, @arguments ],
		'<',
		\undef,
		'>&',
		\$process->{output},
		IPC::Run::timeout(4 * $PostgreSQL::Test::Utils::timeout_default));
	note "pg_syncpool @arguments";
	return $process;
}

sub finish_cli
{
	my ($process) = @_;

	$process->{harness}->finish;
	note $process->{output};
	my $status = $process->{harness}->full_result(0) || 0;
	return ($status & 127 ? 128 + ($status & 127) : $status >> 8, $process->{output});
}

sub cli
{
	my (@arguments) = @_;
	return finish_cli(start_cli(@arguments));
}

=pod

=item cli_ok($migration, $command, $status, $pattern, $test_name)

Test the exit status and the output of a command, whose words are separated by spaces.
Returns the output.

=cut

sub cli_ok
{
	my ($migration, $command, $expected, $pattern, $test_name) = @_;
	my ($status, $output) = cli($migration, split / /, $command);
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	ok($status == $expected && $output =~ $pattern, $test_name)
	  or diag "$command: wanted status $expected and $pattern, got $status and:\n$output";
	return $output;
}

=pod

=item refused_first_ok($migration, $options, $pattern, $test_name)

Test that C<check> and C<migrate> both refuse, and change nothing.  Returns the output
of the second.

=cut

sub refused_first_ok
{
	my ($migration, $options, $pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $state = sub {
		dump_of($migration, 'source') . sql($migration->{target}, 'SELECT oid FROM pg_database');
	};
	my $before = $state->();

	cli_ok($migration, "check $options", 2, $pattern, "$name: check");
	my $output = cli_ok($migration, "migrate $options", 2, $pattern, "$name: migrate");
	is($state->(), $before, "$name: nothing was changed");
	return $output;
}

=pod

=item suspend_cli($migration, $point, @arguments)

Start the program, and wait until it has suspended itself at the stop point.  Signal
C<< $process->{harness} >> to go on.

=cut

sub suspend_cli
{
	my ($migration, $point, @arguments) = @_;
	local $ENV{SYNCPOOL_STOP_AT} = $point;
	my $process = start_cli($migration, @arguments);
	my $harness = $process->{harness};

	while ($process->{output} !~ /stop point "\Q$point\E" reached/)
	{
		croak "the command ended before \"$point\":\n$process->{output}" unless $harness->pumpable;
		$harness->pump;
	}
	my $pid = $harness->{KIDS}[0]{PID};
	wait_until('the command to suspend itself', sub { `ps -o stat= -p $pid` =~ /T/ });
	return $process;
}

=pod

=item admin($migration, $side, $sql)

Run statements as a superuser, regardless of the fence, in a session that then ends.

=cut

sub admin
{
	my ($migration, $side, $sql) = @_;
	local $ENV{PGOPTIONS} = '-c default_transaction_read_only=off -c client_min_messages=warning';
	return $migration->{$side}->safe_psql($migration->{db}, $sql);
}

=pod

=item takes_writes($migration, $side)

Whether the role C<app> can get a writable session, if need be by overriding the default.

=cut

sub takes_writes
{
	my ($migration, $side) = @_;
	my $node = $migration->{$side};

	# A psql that is refused may exit before its input has been written.
	return $node->psql(
		$migration->{db}, '',
		extra_params =>
		  [ '-c', 'SET default_transaction_read_only = off', '-c', 'CREATE TEMP TABLE probe ()' ],
		connstr => $node->connstr($migration->{db}) . ' user=app') == 0;
}

=pod

=item dump_of($migration, $side, @options)

The database as the target's pg_dump prints it, with each table's rows and columns sorted, and without
what tells the versions apart or belongs to the migration.

=cut

# A restore can change the order of an inheriting table's columns.
sub _sorted
{
	my ($columns, $rows) = @_;
	my @names = ($columns // '') =~ /((?:"[^"]*")+|[^, ]+)/g;
	my @order = sort { $names[$a] cmp $names[$b] } 0 .. $#names;
	my @rows = map { join "\t", (split /\t/, "$_\t", -1)[@order] } $rows =~ /(.*)\n/g;

	return join "\n", "@names[@order]", sort @rows;
}

sub dump_of
{
	my ($migration, $side, @options) = @_;
	my $connstr = $migration->{$side}->connstr($migration->{db});
	my $program = $migration->{target}->installed_command('pg_dump');
	my $dump;

	IPC::Run::run([ $program, '--exclude-schema=syncpool_migration', @options, $connstr ],
		'>', \$dump)
	  or croak 'pg_dump failed';
	$dump =~
	  s/^(COPY [^\n]*?)(?: \(([^\n]*)\))? +FROM stdin;\n(.*?)^\\\.$/"$1\n" . _sorted($2, $3)/gmse;
	$dump =~ s/^(?:--|\\(?:un)?restrict |.* SET \(pg_attver=\d+\);$).*\n//gm;
	$dump =~ s/^CREATE EVENT TRIGGER syncpool_[^;]*;\n//gm;
	$dump =~ s/^.* (?:TRIGGER|EXTENSION(?: IF NOT EXISTS)?) "?(?:pg_)?syncpool.*\n//gm;
	$dump =~ s/ CONSTRAINT \w+_not_null\d*\b//g;

	# Before 16, a view's column is printed with its table even if there is only one.
	$dump =~ s/^( SELECT )\w+\.(\w+\n   FROM )/$1$2/gm;

	# A restore puts a child's columns in the order of its parent.
	$dump =~ s/^((?:    .*\n)+)(?=\)\nINHERITS)/join "\n", sort(split m{,?\n}, $1), ''/gme;
	$dump =~ s/\n+/\n/g;
	return $dump;
}

=pod

=item same_text_ok($got, $expected, $test_name)

Like C<is>, but shows only the lines that differ.

=item same_contents_ok($migration, $test_name, @options)

Test that the dumps are equal: by default, those of all rows, sequences and large objects.

=cut

sub same_text_ok
{
	my ($got, $expected, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my $differences;

	append_to_file("$directory/got", $got);
	append_to_file("$directory/expected", $expected);
	IPC::Run::run([ 'diff', '-U1', "$directory/expected", "$directory/got" ], '>', \$differences);
	return is(substr($differences, 0, 4000), '', $test_name);
}

sub same_contents_ok
{
	my ($migration, $test_name, @options) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	@options = qw(--data-only --disable-triggers) unless @options;
	return same_text_ok((map { dump_of($migration, $_, @options) } qw(target source)),
		"$test_name: the dumps are equal");
}

=pod

=item traces_ok($migration, $test_name)

Test that nothing of the migration is left on either server.

=cut

sub traces_ok
{
	my ($migration, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(
		join('', map { admin($migration, $_, <<~'SQL') } qw(source target)), '',
		SELECT slot_name FROM pg_replication_slots;
		SELECT roname FROM pg_replication_origin;
		SELECT subname FROM pg_subscription;
		SELECT pubname FROM pg_publication WHERE pubname ~ '^migrate';
		SELECT extname FROM pg_extension WHERE extname = 'pg_syncpool';
		SELECT nspname FROM pg_namespace WHERE nspname ~ 'syncpool';
		SELECT datname FROM pg_database WHERE datconnlimit = 0 AND datname = current_database();
		SELECT setconfig FROM pg_db_role_setting, pg_database d
		WHERE setconfig::text ~ 'read_only=on' AND d.oid = setdatabase
			AND datname = current_database();
		SELECT name FROM pg_file_settings WHERE sourcefile ~ 'auto.conf$';
		SQL
		"$test_name: nothing of the migration is left");
}

=pod

=item keep_standby($node), fail_over($node)

Take a base backup; later, crash the server and promote that backup in its place.  It
has no replication slots, and nothing that was committed in between.

=cut

sub keep_standby
{
	my ($node) = @_;

	system_or_bail('rm', '-rf', $node->backup_dir . '/standby');
	$node->backup('standby');
	return;
}

sub fail_over
{
	my ($node) = @_;
	my $data = $node->data_dir;

	$node->stop('immediate');
	system_or_bail('rm', '-rf', $data);
	rename $node->backup_dir . '/standby', $data or croak "could not replace \"$data\": $!";
	$node->set_standby_mode;
	$node->start;
	$node->promote;
	return;
}

=pod

=item create_ledger($migration)

Create on the source what the clients write to: tables with and without a key, one that
cannot be replicated, an unlogged one, sequences and large objects.

=cut

sub create_ledger
{
	my ($migration) = @_;

	admin($migration, 'source', <<~'SQL');
		SET ROLE app;
		CREATE TABLE ledger (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, token text);
		CREATE TABLE journal (token text, n int);
		CREATE TABLE documents (token text, body json);
		CREATE UNLOGGED TABLE scratch (id serial, token text);
		CREATE FUNCTION enter(token text) RETURNS text LANGUAGE sql AS $$
			INSERT INTO ledger (token) VALUES ($1);
			INSERT INTO journal VALUES ($1, 0);
			UPDATE journal SET n = 1 WHERE journal.token = $1;
			INSERT INTO documents VALUES ($1, '{}');
			UPDATE documents SET body = '[]' WHERE documents.token = $1;
			INSERT INTO scratch (token) VALUES ($1);
			SELECT lo_from_bytea(0, $1::bytea);
			SELECT $1;
		$$;
		SQL
	return;
}

=pod

=item start_client($migration, $side, %options)

Start a client that writes to one server as C<app> whenever it is let in, overriding the
read-only default, and notes each write that was acknowledged.  Options: C<user>, and
C<settings> (statements to run first).

=cut

my $clients = 0;

sub start_client
{
	my ($migration, $side, %opt) = @_;
	my $node = $migration->{$side};
	my $name = "${side}_" . ++$clients;
	my $client = { map { $_ => $node->basedir . "/$name.$_" } qw(acknowledged stop) };
	my $loop = <<~'SHELL';
		round=0
		while [ ! -e "$1" ] && kill -0 $PPID; do
			round=$((round + 1))
			{
				echo "$4;"
				for i in $(seq 25); do echo "SELECT enter('$3.$round.$i'); \! sleep 0.02"; done
			} 2>/dev/null | psql -XAtq --set=ON_ERROR_STOP=1 "$2" 2>/dev/null || sleep 0.1
		done
		SHELL

	append_to_file($client->{acknowledged}, '');
	$client->{harness} = IPC::Run::start(
		[   'sh', '-c',
			$loop, 'sh',
			$client->{stop}, $node->connstr($migration->{db}) . ' user=' . ($opt{user} // 'app'),
			$name, $opt{settings} // 'SET default_transaction_read_only = off' ],
		'<',
		\undef,
		'>>',
		$client->{acknowledged});
	return $client;
}

sub _acknowledged
{
	my ($client) = @_;
	my @tokens = slurp_file($client->{acknowledged}) =~ /^(\S+)\n/gm;
	return @tokens;
}

=pod

=item wait_acknowledged(@clients)

Wait until each has made a further write.

=item stop_client(@clients)

=cut

sub wait_acknowledged
{
	my (@clients) = @_;

	for my $client (@clients)
	{
		my $before = _acknowledged($client);
		wait_until('a client to write', sub { _acknowledged($client) > $before });
	}
	return;
}

sub stop_client
{
	my (@clients) = @_;

	append_to_file($_->{stop}, '') for @clients;
	$_->{harness}->finish for @clients;
	return;
}

=pod

=item nothing_lost_ok($migration, $side, \@clients, $test_name, %options)

Test that the server has each acknowledged write exactly once, in every place.  After a
crash, C<< crashed => 1 >> leaves out the unlogged table.

=cut

sub nothing_lost_ok
{
	my ($migration, $side, $writers, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $tokens = join(',', map { _acknowledged($_) } @$writers) or croak 'nothing was written';
	my $places = $opt{crashed} ? 4 : 5;
	my $scratch = $opt{crashed} ? '' : "UNION ALL SELECT token, 'scratch' FROM scratch";

	return is(admin($migration, $side, <<~"SQL"), '', "$test_name: no acknowledged write is lost");
		SELECT token, array_agg(place) FROM unnest('{$tokens}'::text[]) token LEFT JOIN (
			SELECT token, 'ledger' FROM ledger
			UNION ALL SELECT token, 'journal' FROM journal WHERE n = 1
			UNION ALL SELECT token, 'documents' FROM documents WHERE body::text = '[]'
			UNION ALL SELECT encode(data, 'escape'), 'object' FROM pg_largeobject
			$scratch) found (token, place) USING (token)
		GROUP BY 1 HAVING count(*) <> $places OR count(DISTINCT place) <> $places LIMIT 5
		SQL
}

=pod

=back

=cut

1;
