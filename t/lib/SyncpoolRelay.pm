
=pod

=head1 NAME

SyncpoolRelay - a publisher that misbehaves

=head1 SYNOPSIS

  my $relay = SyncpoolRelay->new($pub, before_copy => 'UPDATE t1 SET n = n + 1');
  subscribe($pub, $sub, conninfo => $relay->conninfo);
  $relay->set(mode => 'lies', seed => 7);
  wait_until('some faults', sub { $relay->faults > 10 });
  $relay->set(mode => 'honest');

=head1 DESCRIPTION

The relay listens on a private Unix socket, and passes connections on to a node of the
test.  It changes what the node sends to the extension, and leaves core's connections
alone.  C<before_copy> is run on the node before each COPY, which gives the catch-up work.

=over

=item honest

Changes nothing.

=item damage

Faults that can be noticed: cut connections, errors, shortened messages, lost rows of a
COPY, columns too few or too many, results of the wrong kind.

=item lies

Those, and faults that need not be: other values, nulls, lost and repeated messages.

=item no-rows, endless-rows, endless-results

What the name says, for the queries that match the option C<query>.

=back

=cut

package SyncpoolRelay;

use strict;
use warnings FATAL => 'all';

use Carp;
use IO::Select;
use IO::Socket::UNIX;
use POSIX ();
use PostgreSQL::Test::Utils;

my @relays;

END { local $?; $_->stop for @relays }

sub new
{
	my ($class, $node, %opt) = @_;
	my $dir = PostgreSQL::Test::Utils::tempdir_short();
	my $socket = '.s.PGSQL.' . $node->port;
	my $self = bless { %opt, dir => $dir, server => $node->host . "/$socket" }, $class;
	my $listener = IO::Socket::UNIX->new(Local => "$dir/$socket", Listen => 20)
	  or croak "could not listen: $!";

	$self->set(mode => 'honest');
	append_to_file("$dir/faults", '');
	$self->{pid} = fork // croak "could not fork: $!";
	_in_child(sub { $self->_accept($listener) }) if $self->{pid} == 0;
	push @relays, $self;
	return $self;
}

sub conninfo
{
	my ($self) = @_;
	return "host=$self->{dir}";
}

# Options: mode, seed, query, and rarity (a message is spoilt once in about so many).
sub set
{
	my ($self, %plan) = @_;

	append_to_file("$self->{dir}/draft", join "\n", %plan);
	rename "$self->{dir}/draft", "$self->{dir}/plan" or croak "could not set the plan: $!";
	return;
}

# A line for each fault so far.
sub faults
{
	my ($self) = @_;
	my @faults = split /\n/, slurp_file("$self->{dir}/faults");
	return @faults;
}

# The processes of open connections end with those.
sub stop
{
	my ($self) = @_;
	my $pid = delete $self->{pid} or return;

	kill 'KILL', $pid;
	waitpid $pid, 0;
	return;
}

# The test's END blocks, which stop the servers, must not run here.
sub _in_child
{
	my ($code) = @_;

	local @SIG{qw(INT TERM __DIE__ PIPE CHLD)} = (('DEFAULT') x 4, 'IGNORE');
	eval { $code->(); 1 } or print STDERR "relay: $@";
	return POSIX::_exit(0);
}

sub _accept
{
	my ($self, $listener) = @_;

	# A psql of the test's would never see the end of its input.
	POSIX::close($_) for grep { $_ != fileno $listener } 3 .. 255;

	while (my $client = $listener->accept)
	{
		$self->{serial}++;
		_in_child(sub { close $listener; $self->_serve($client) }) if fork == 0;
	}
	return;
}

sub _frame
{
	my ($type, $body) = @_;
	return $type . pack('N', length($body) + 4) . $body;
}

# Takes the next whole message off a buffer.
sub _unframe
{
	my ($buffer) = @_;

	return if length $$buffer < 5;
	my ($type, $length) = unpack 'a N', $$buffer;
	return if length $$buffer <= $length;
	return ($type, substr substr($$buffer, 0, $length + 1, ''), 5);
}

sub _connect
{
	my ($self, $startup) = @_;
	my $server = IO::Socket::UNIX->new(Peer => $self->{server}) or POSIX::_exit(0);

	print {$server} pack('N', length($startup) + 4), $startup;
	return $server;
}

sub _run_before_copy
{
	my ($self, $user) = @_;
	my $server = $self->_connect(pack('N', 3 << 16) . "user\0$user\0database\0postgres\0\0");

	print {$server} _frame('Q', "$self->{before_copy}\0"), _frame('X', '');
	1 while sysread $server, my $ignored, 8192;
	return;
}

sub _read_plan
{
	my ($self) = @_;
	my $text = slurp_file("$self->{dir}/plan");

	return if $text eq ($self->{plan_text} // '');
	$self->{plan_text} = $text;
	$self->{plan} = { seed => 1, rarity => 100, query => '.', split /\n/, $text };
	srand $self->{plan}{seed} * 1000 + $self->{serial};
	return;
}

sub _serve
{
	my ($self, $client) = @_;
	my ($length, $startup, $asked, $answered) = ('') x 4;

	sysread $client, $length, 4 or return;
	sysread $client, $startup, unpack('N', $length) - 4;
	my $is_ours = $startup =~ /\0application_name\0syncpool/;
	my ($user) = $startup =~ /\0user\0(\w+)/;
	my $server = $self->_connect($startup);
	my $sockets = IO::Select->new($client, $server);

	@$self{qw(client query)} = ($client, '');
	while (my ($ready) = $sockets->can_read)
	{
		my $buffer = $ready == $client ? \$asked : \$answered;
		my $output = '';

		sysread $ready, $$buffer, 65536, length $$buffer or return;
		$self->_read_plan;
		while (my ($type, $body) = _unframe($buffer))
		{
			if ($ready == $client && $type eq 'Q')
			{
				$self->{query} = $body;
				$self->_run_before_copy($user) if $self->{before_copy} && $body =~ /\bCOPY /;
			}
			$output .=
			  $ready == $server && $is_ours ? $self->_spoil($type, $body) : _frame($type, $body);
			last if $self->{cut};
		}
		print { $ready == $client ? $server : $client } $output;
		return if $self->{cut};
	}
	return;
}

sub _pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub _fields
{
	my ($row) = @_;
	my @fields;

	for (my $at = 2; $at < length $row;)
	{
		my $length = unpack 'l>', substr $row, $at, 4;
		push @fields, $length < 0 ? undef : substr $row, $at + 4, $length;
		$at += 4 + ($length < 0 ? 0 : $length);
	}
	return @fields;
}

sub _row
{
	my (@fields) = @_;
	return pack('n', scalar @fields) . join '',
	  map { defined $_ ? pack('N/a*', $_) : pack('l>', -1) } @fields;
}

sub _description
{
	my ($columns) = @_;
	return pack('n', $columns) . pack('Z* N n N n l> n', 'c', 0, 0, 25, -1, -1, 0) x $columns;
}

my @odd_values = (
	undef, '', qw(0 -1 1 2 t f p v 65536 2147483647 -2147483648 4294967295 9223372036854775807
	  99999999999999999999 0/0 FFFFFFFF/FFFFFFFF 3:3: 1:9:5), '9 70000 2147483647', "\xff\xfe",
	"a\0b",
	"'", '%s%n', 'x' x 100_000);

sub _change_value
{
	my ($self, $type, $body) = @_;
	my @fields = _fields($body);

	$fields[ rand @fields ] = _pick(@odd_values) if @fields;
	return _frame($type, _row(@fields));
}

# The rows that follow get as many.
sub _change_columns
{
	my ($self, $type, $body) = @_;
	my $columns = unpack 'n', $body;

	$self->{columns} = $columns == 0 ? 1 : _pick(0, $columns - 1, $columns + 1);
	return _frame($type, _description($self->{columns}));
}

# In a stream, mostly after the envelope: that is where the counts and lengths are.
sub _change_bytes
{
	my ($self, $type, $body) = @_;
	my $from = $body =~ /^w/ && length $body > 25 && rand 1 < 0.9 ? 25 : 0;
	my $bytes =
	  _pick("\0", "\1", "\0\0", "\xff", "\xff\xff", "\x7f\xff\xff\xff", 'n', 'u', 'b', 'D');

	substr $body, $from + rand(length($body) - $from), length $bytes, $bytes;
	return _frame($type, $body);
}

# A sound INSERT but for its number of columns.
sub _short_tuple
{
	my ($self, $type, $body) = @_;

	return _shorten(@_) unless $body =~ /^(w.{24}I.{4}N)/s;
	return _frame($type, $1 . pack('n a N/a*', 1, 't', '1'));
}

sub _shorten
{
	my ($self, $type, $body) = @_;

	return _frame($type, substr $body, 0, rand length $body);
}

sub _cut
{
	my ($self, $type, $body) = @_;

	$self->{cut} = 1;
	return substr _frame($type, $body), 0, rand(length($body) + 5);
}

my %damage = (
	cut => [ qr/./, \&_cut ],
	shorten => [ qr/[TDdE]/, \&_shorten ],
	'short tuple' => [ qr/d/, \&_short_tuple ],
	columns => [ qr/T/, \&_change_columns ],
	'other kind' => [
		qr/[THW]/,
		sub {
			_frame(_pick(grep { $_ ne $_[1] } qw(G H W I)), "\0\0\0");
		}
	],
	error => [ qr/[TDd]/, sub { _frame('E', "SERROR\0VERROR\0CXX000\0Mbad \xff news\0\0") } ],
	'lost row' => [ qr/d/, sub { $_[0]{query} =~ /\bCOPY / ? '' : _cut(@_) } ]);

my %lies = (
	%damage,
	(map { ("value $_" => [ qr/D/, \&_change_value ]) } 1 .. 8),
	(map { ("bytes $_" => [ qr/[dKC]/, \&_change_bytes ]) } 1 .. 4),
	'bytes anywhere' => [ qr/./, \&_change_bytes ],
	type => [ qr/./, sub { _frame(_pick(qw(A C D E G I N S T Z c d n)), $_[2]) } ],
	lost => [ qr/./, sub { '' } ],
	repeated => [ qr/./, sub { _frame($_[1], $_[2]) x _pick(2, 3, $_[1] eq 'D' ? 20 : 2000) } ]);

sub _note
{
	my ($self, $fault, $type) = @_;

	append_to_file("$self->{dir}/faults",
		"$fault in $type after " . substr($self->{query} =~ s/[\s\0]+/ /gr, 0, 70) . "\n");
	return;
}

sub _flood
{
	my ($self, $start, $repeated) = @_;

	print { $self->{client} } $start;
	1 while print { $self->{client} } $repeated;
	return POSIX::_exit(0);
}

# What to send in place of a message from the server.
sub _spoil
{
	my ($self, $type, $body) = @_;
	my $mode = $self->{plan}{mode};

	if ($type ne 'D') { delete $self->{columns} }
	elsif (defined $self->{columns})
	{
		return _frame($type, _row((_fields($body), 1)[ 0 .. $self->{columns} - 1 ]));
	}
	return _frame($type, $body) if $mode eq 'honest' || $self->{query} !~ /$self->{plan}{query}/s;

	$self->_flood(_frame('T', _description(1)), _frame('D', _row('x' x 1_000_000)))
	  if $mode eq 'endless-rows';
	$self->_flood('', _frame('C', "SET\0") x 1000) if $mode eq 'endless-results';
	return $type eq 'D' ? '' : _frame($type, $body) if $mode eq 'no-rows';

	# Rows and changes are few, and are what the extension itself reads.
	my $weight = $type eq 'd' && $body =~ /^w/ ? 6 : $type =~ /[DT]/ ? 2 : 0.3;
	return _frame($type, $body) if rand $self->{plan}{rarity} >= $weight;

	my $faults = $mode eq 'lies' ? \%lies : \%damage;
	my $fault = _pick(grep { $type =~ $faults->{$_}[0] } sort keys %$faults);
	$self->_note($fault, $type);
	return $faults->{$fault}[1]->($self, $type, $body);
}

1;
