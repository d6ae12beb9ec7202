# What a stage spares itself: an fsync for each index, and a TOAST table

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(initdb => ['--data-checksums'], conf => <<~'CONF');
	syncpool.auto_analyze = off
	max_sync_workers_per_subscription = 1
	autovacuum = off
	bgwriter_lru_maxpages = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my $data = $sub->data_dir;
my $columns = 'id int PRIMARY KEY, few int, word text UNIQUE';

# "t" has less than the default threshold, but more than a third of it.
sql($pub, <<~"SQL");
	CREATE TABLE t ($columns);
	INSERT INTO t SELECT g, g % 7, md5(g::text) FROM generate_series(1, 7000) g;
	SQL

sub create_target
{
	sql($sub, <<~"SQL");
		DROP SUBSCRIPTION IF EXISTS sub;
		DROP TABLE IF EXISTS t;
		CREATE TABLE t ($columns);
		$_[0];
		CHECKPOINT;
		SQL
	return;
}

sub index_files
{
	return split /\n/, sql($sub, <<~'SQL');
		SELECT pg_relation_filepath(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass
		SQL
}

sub read_file
{
	open my $file, '<:raw', $_[0] or die "could not open \"$_[0]\": $!";
	local $/ = undef;
	my $contents = <$file>;
	close $file;
	return $contents;
}

# A power failure, after which the files have only the given contents.
sub crash_with
{
	my (%contents) = @_;

	# This commit flushes the WAL, which the pool's own does not.
	sql($sub, 'CREATE TABLE flushed (); DROP TABLE flushed');
	$sub->stop('immediate');
	for my $path (keys %contents)
	{
		open my $file, '>:raw', "$data/$path" or die "could not open \"$path\": $!";
		print $file $contents{$path};
		close $file or die "could not write \"$path\": $!";
	}
	$sub->start;
	return;
}

sub whole_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	indexes_ok($sub, $name);
	sync_ok($pub, $sub, $name);
	return;
}

my $toast = q(SELECT reltoastrelid FROM pg_class WHERE oid = 't'::regclass);

create_target('CREATE INDEX ON t (few)');
my %before = map { $_ => 1 } index_files();
my $own_toast = sql($sub, $toast);
subscribe($pub, $sub);
wait_ready($sub);
is(scalar(grep { !$before{$_} } index_files()), 3, 'a smaller table with three indexes is staged');
is(sql($sub, $toast), $own_toast, '... and keeps its TOAST table, as no row needs one');
crash_with(map { $_ => '' } index_files());
whole_ok('the indexes never reached the disk');

# Recovery does not replay what came before a checkpoint, so that must have written each page.
create_target('CREATE INDEX ON t (few)');
set_stop_point($sub, 'after-index-build');
subscribe($pub, $sub);
wait_stop_point($sub, 'after-index-build');
sql($sub, 'CHECKPOINT');
my $directory = (index_files())[0] =~ s{/\d+$}{}r;
my %synced = map { ("$directory/$_" => read_file("$data/$directory/$_")) }
  grep { /^\d{5,}$/ } slurp_dir("$data/$directory");
clear_stop_point($sub, 'after-index-build');
wait_ready($sub);
my @lsns = map { unpack '(a8 x8184)*', $synced{$_} } index_files();
cmp_ok(scalar @lsns, '>', 50, 'a checkpoint after the builds finds the pages');
is(scalar(grep { $_ eq "\0" x 8 } @lsns), 0, '... and leaves none as it was before it was logged');
crash_with(map { $_ => $synced{$_} } index_files());
whole_ok('a checkpoint between the builds and the commit');

create_target('ALTER TABLE t DROP CONSTRAINT t_word_key');
%before = map { $_ => 1 } index_files();
subscribe($pub, $sub);
wait_ready($sub);
ok($before{ (index_files())[0] }, 'with one index, it is not staged');

# The first long value comes after pages have been written.
sql($pub, <<~'SQL');
	INSERT INTO t SELECT g, 0, md5(g::text) FROM generate_series(7001, 60000) g;
	ALTER TABLE t ADD body text;
	INSERT INTO t SELECT 0, 0, '', string_agg(md5(g::text), '') FROM generate_series(1, 999) g;
	SQL
for my $direct (qw(on off))
{
	reload_settings($sub, 'syncpool.direct_load' => $direct);
	create_target('ALTER TABLE t ADD body text, SET (toast.vacuum_truncate = off)');
	subscribe($pub, $sub);
	wait_ready($sub);
	is( sql($sub,
			<<~"SQL"), 't|t|{vacuum_truncate=off}', "direct_load = $direct: a late long value");
		SELECT pg_relation_size(oid) > 0, relname = 'pg_toast_' || 't'::regclass::oid, reloptions
		FROM pg_class WHERE oid = ($toast)
		SQL
	crash_with(map { $_ => '' } index_files());
	whole_ok("direct_load = $direct");
}

done_testing();
