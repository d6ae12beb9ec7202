# Random schema changes and writes through a whole migration, there and back, with crashes
# of both servers.  The only outcome is that both end equal, with no step by hand.
#
# SYNCPOOL_CHAOS_EVENTS is the number of events each way, and SYNCPOOL_CHAOS_SEED chooses them.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use SyncpoolTest::Sql qw(literal);
use Test::More;

my $events = $ENV{SYNCPOOL_CHAOS_EVENTS} || 150;
srand($ENV{SYNCPOOL_CHAOS_SEED} || 1);

my $m = new_migration(conf => 'log_statement = none');

# Each event is a statement with placeholders: %t and %u are tables, %c is a column, and %n is new.
my @events = (
	('INSERT INTO %t (id) SELECT %i * 10 + g FROM generate_series(1, 3) g') x 4,
	('UPDATE %t SET %c = %i WHERE id % 2 = 0') x 3,
	'DELETE FROM %t WHERE id % 7 = 0',
	'TRUNCATE %t',
	'CREATE TABLE %t (id int PRIMARY KEY, c0 int, c1 text)',
	'CREATE TABLE %t (id int, c2 bigint)',
	'CREATE TABLE %t (LIKE %u INCLUDING ALL); INSERT INTO %t TABLE %u',
	'CREATE TABLE %t AS TABLE %u',
	'CREATE TABLE %t (id int, c0 int) PARTITION BY HASH (id);'
	  . ' CREATE TABLE %n PARTITION OF %t FOR VALUES WITH (MODULUS 1, REMAINDER 0)',
	'DROP TABLE %t CASCADE',
	'ALTER TABLE %t RENAME TO swap; ALTER TABLE %u RENAME TO %t; ALTER TABLE swap RENAME TO %u',
	'ALTER TABLE %t ADD %c int DEFAULT %i',
	'ALTER TABLE %t ADD %c text DEFAULT now()',
	'ALTER TABLE %t ADD %c numeric DEFAULT random()',
	'ALTER TABLE %t DROP %c CASCADE',
	'ALTER TABLE %t RENAME %c TO c3',
	'ALTER TABLE %t ALTER %c TYPE text',
	'ALTER TABLE %t ALTER %c TYPE bigint USING id + %i',
	'ALTER TABLE %t ADD CONSTRAINT %n PRIMARY KEY (id)',
	'ALTER TABLE %t ADD CONSTRAINT %n FOREIGN KEY (id) REFERENCES %u ON DELETE CASCADE',
	'ALTER TABLE %t ADD CONSTRAINT %n CHECK (id > 0)',
	'ALTER TABLE %t ALTER %c SET NOT NULL',
	'CREATE INDEX %n ON %t (%c)',
	'CREATE VIEW %n AS SELECT id FROM %t',
	'GRANT SELECT ON %t TO PUBLIC',
	q{COMMENT ON TABLE %t IS '%n'});

my $serial = 0;

sub random_event
{
	my %value = (
		t => 't' . int rand 6,
		u => 't' . int rand 6,
		c => 'c' . int rand 4,
		n => 'n' . ++$serial,
		i => $serial);
	return $events[ rand @events ] =~ s/%([tucni])/$value{$1}/gr;
}

# Runs events until that many have succeeded.  Several share a transaction.
sub run_events
{
	my ($count, $may_crash) = @_;
	my $from = $m->{from} // 'source';

	while ($count > 0)
	{
		my $list = join ',', map { literal(random_event()) } 0 .. rand 12;
		$count -= admin($m, $from, "SET ROLE app; SELECT try(ARRAY[$list])");
		next unless $may_crash && rand() < 0.05;

		my $node = $m->{ rand() < 0.5 ? 'source' : 'target' };
		$node->stop('immediate');
		$node->start;
	}
	return;
}

deploy($m, <<~'SQL');
	CREATE FUNCTION try(statements text[]) RETURNS int LANGUAGE plpgsql AS $$
	DECLARE
		statement text;
		done int := 0;
	BEGIN
		FOREACH statement IN ARRAY statements LOOP
			BEGIN
				EXECUTE statement;
				done := done + 1;
			EXCEPTION WHEN OTHERS THEN
				-- An error for want of a replica identity would be the migration's fault.
				IF SQLSTATE = '55000' THEN RAISE; END IF;
			END;
		END LOOP;
		RETURN done;
	END $$
	SQL
run_events(20, 0);
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');

run_events($events, 1);
followed_ok($m, 'forward');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');

$m->{from} = 'target';
run_events($events, 1);
is_deeply([ await_replay($m) ], [], 'no change is rejected on the way back');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_definitions_ok($m, 'back');

done_testing();
