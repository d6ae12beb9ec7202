# Schema changes as applications' migration tools send them, followed forward and back.
# Needs servers: 12
# Slow

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m;

# Each history works in the schema "s", which it leaves for the next direction under another name.
sub histories
{
	my ($way) = @_;
	my $concurrently = major_version($m->{ $m->{from} // 'source' }) >= 14 ? 'CONCURRENTLY' : '';

	followed_ok(
		$m,
		"$way: one statement at a time",
		'CREATE SCHEMA s',
		'SET search_path = s',
		'BEGIN',
		q{CREATE TABLE "users" ("id" bigserial primary key, "name" varchar(20), old int)},
		q{INSERT INTO users (name) VALUES ('a'), ('b')},
		q{ALTER TABLE users ADD email text DEFAULT '' NOT NULL},
		q{INSERT INTO users (name, email) VALUES ('c', 'c@')},
		'ALTER TABLE users RENAME name TO login',
		'ALTER TABLE users DROP old',
		'ALTER TABLE users ALTER login TYPE text',
		q{UPDATE users SET login = login || '!'},
		'COMMIT',
		'CREATE UNIQUE INDEX CONCURRENTLY by_login ON users (login)',
		'CREATE INDEX /* concurrently */ CONCURRENTLY ON users (email)',
		'DROP INDEX CONCURRENTLY by_login',
		'REINDEX TABLE CONCURRENTLY users',
		q{CREATE TYPE mood AS ENUM ('ok')},
		q{ALTER TYPE mood ADD VALUE 'sad'},
		q{ALTER TABLE users ADD mood mood},
		q{UPDATE users SET mood = 'sad'},
		'CREATE TABLE posts (id int GENERATED ALWAYS AS IDENTITY, author bigint, body text)',
		q{INSERT INTO posts (author, body) VALUES (1, 'x'), (2, 'y')},
		q{UPDATE posts SET body = 'z' WHERE author = 1},
		'ALTER TABLE posts ADD CONSTRAINT fk FOREIGN KEY (author) REFERENCES users NOT VALID',
		'ALTER TABLE posts VALIDATE CONSTRAINT fk',
		'ALTER TABLE posts ADD PRIMARY KEY (id)',
		'DELETE FROM posts WHERE author = 2',
		'ALTER TABLE posts DROP CONSTRAINT posts_pkey',
		q{UPDATE posts SET body = 'w'},
		'CREATE VIEW v AS SELECT login, body FROM users, posts',
		q{COMMENT ON VIEW v IS 'it''s; a "view"'},
		'CREATE MATERIALIZED VIEW mv AS SELECT 1 AS data WITH DATA',
		'CREATE UNIQUE INDEX ON mv (data)',
		'REFRESH MATERIALIZED VIEW CONCURRENTLY mv',
		'CREATE MATERIALIZED VIEW mv2 AS SELECT a.data FROM mv a, mv b -- a comment',
		'GRANT SELECT (login) ON users TO PUBLIC',
		'ALTER TABLE users ENABLE ROW LEVEL SECURITY',
		'CREATE POLICY p ON users USING (login = current_user)',
		'ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT SELECT ON TABLES TO PUBLIC',
		'CREATE SEQUENCE q START 5',
		'ALTER SEQUENCE q INCREMENT 2');

	followed_ok($m, "$way: strings of several statements", <<~'SQL', <<~'SQL');
		SET search_path = s; SET datestyle = 'SQL, DMY'; SET timezone = 'JST-9';
		CREATE TABLE a (id int PRIMARY KEY, d date DEFAULT '02/03/2020', t timestamp);
		INSERT INTO a VALUES (1, DEFAULT, '2020-01-01');
		GRANT CONNECT ON DATABASE shop TO app;
		CREATE TEMP TABLE scratch (x int); CREATE INDEX ON scratch (x); GRANT ALL ON scratch TO PUBLIC;
		ALTER TABLE a ALTER t TYPE timestamptz;
		CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.id := NEW.id + 100; RETURN NEW; END$$;
		CREATE TRIGGER touch BEFORE INSERT ON a FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE TABLE IF NOT EXISTS a (); DROP TABLE IF EXISTS nothing;
		CREATE TABLE b (); DROP TABLE scratch, b;
		ALTER TABLE a RENAME TO a_old; CREATE TABLE a (LIKE a_old INCLUDING ALL);
		INSERT INTO a SELECT * FROM a_old; INSERT INTO a_old VALUES (2)
		SQL
		BEGIN; CREATE TABLE gone1 (); ROLLBACK;
		BEGIN; CREATE TABLE kept1 (); SAVEPOINT x; CREATE TABLE gone2 (); ROLLBACK TO x;
		CREATE TABLE kept2 (); COMMIT; CREATE TABLE kept3 ();
		SQL

	followed_ok($m, "$way: DO blocks and functions", 'SET search_path = s', <<~'SQL');
		CREATE FUNCTION make(name text) RETURNS void LANGUAGE plpgsql SET search_path = s AS $f$
		BEGIN
			EXECUTE format('CREATE TABLE %I (x int); CREATE TABLE %I (y int)', name, name || '2');
			EXECUTE format('INSERT INTO %I VALUES (1); UPDATE %1$I SET x = 2', name);
		END $f$;
		CREATE FUNCTION plain() RETURNS void LANGUAGE sql AS 'SELECT 1; CREATE TABLE s.from_sql ()';
		DO $$ BEGIN
			PERFORM make('m' || i) FROM generate_series(1, 2) i;
			BEGIN CREATE TABLE gone (); CREATE TABLE m1 (); EXCEPTION WHEN duplicate_table THEN END;
			CREATE TABLE "quoted" ("a"
				int, b text DEFAULT 'x"
		PL/pgSQL function f');
			EXECUTE $q$CREATE TABLE outer1 (); SELECT make('inner'); CREATE TABLE outer2 ()$q$;
			FOR i IN 1..3 LOOP
				EXECUTE 'CREATE TABLE loop (); DROP TABLE loop';
			END LOOP;
		END $$;
		SELECT plain(); CREATE TABLE after_do ()
		SQL

	followed_ok(
		$m,
		"$way: partitions",
		'SET search_path = s',
		'CREATE TABLE p (k int, v text) PARTITION BY RANGE (k)',
		'CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10)',
		'CREATE TABLE p2 (LIKE p)',
		'INSERT INTO p2 VALUES (15)',
		'ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)',
		'CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (30)',
		'INSERT INTO p VALUES (1), (21)',
		'UPDATE p SET k = k + 1',
		'ALTER TABLE p ADD PRIMARY KEY (k)',
		'ALTER TABLE p ADD seen timestamptz DEFAULT now()',
		'ALTER TABLE p DETACH PARTITION p1',
		'DROP TABLE p1',
		"ALTER TABLE p DETACH PARTITION p2 $concurrently",
		q{UPDATE p2 SET v = 'out'},
		'ALTER TABLE p DROP CONSTRAINT p_pkey',
		q{UPDATE p SET v = 'in'});

	followed_ok($m, "$way: a new label of a new type", <<~'SQL')
		CREATE TYPE s.e AS ENUM (); ALTER TYPE s.e ADD VALUE 'a';
		CREATE TABLE s.labels (e s.e DEFAULT 'a'); INSERT INTO s.labels VALUES ('a')
		SQL
	  if $way eq 'forward' && major_version($m->{source}) >= 17;

	followed_ok(
		$m,
		"$way: replica identities",
		'SET search_path = s',
		'CREATE TABLE i (a int NOT NULL, b int); CREATE UNIQUE INDEX i_a ON i (a)',
		'INSERT INTO i VALUES (1, 1)',
		'ALTER TABLE i REPLICA IDENTITY USING INDEX i_a',
		'UPDATE i SET b = 2',
		'DROP INDEX i_a',
		'UPDATE i SET b = 3',
		'CREATE TABLE own_full (a int); ALTER TABLE own_full REPLICA IDENTITY FULL',
		'CREATE TABLE c (a int PRIMARY KEY, b int)',
		'ALTER TABLE c DROP a',
		'INSERT INTO c VALUES (1)',
		'UPDATE c SET b = 2');

	# The way back leaves these tables to the rollback.
	deploy(
		$m,
		'SET search_path = s',
		'ALTER TABLE users ADD r float8 DEFAULT random(), ADD n serial',
		'BEGIN',
		'ALTER TABLE users ADD u uuid UNIQUE DEFAULT md5(random()::text)::uuid',
		'ALTER TABLE posts ADD u uuid',
		'UPDATE posts SET u = (SELECT u FROM users WHERE id = author)',
		'ALTER TABLE posts ADD FOREIGN KEY (u) REFERENCES users (u)',
		'COMMIT',
		'ALTER TABLE a ALTER t TYPE text USING clock_timestamp()::text',
		q{CREATE TABLE made WITH (fillfactor = 50) AS SELECT random(), 'x' COLLATE "C" AS c},
		'SELECT now() INTO selected',
		'UPDATE made SET c = c',
		'CREATE TABLE docs (d json)',
		q{INSERT INTO docs VALUES ('1')},
		q{UPDATE docs SET d = '2'},
		'ALTER TABLE kept1 SET UNLOGGED',
		'ALTER TABLE kept1 ADD x int',
		'INSERT INTO kept1 VALUES (1)',
		'ALTER TABLE kept1 SET LOGGED',
		"ALTER SCHEMA s RENAME TO $way");
	return;
}

# The oldest source, and one of the target's version.
for my $version ((grep { server_root($_) } 12), undef)
{
	$m = new_migration(version => $version);
	cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
	histories('forward');
	followed_ok($m, 'forward: statements that give other values');

	cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
	$m->{from} = 'target';
	histories('back');
	deploy($m, 'ALTER TABLE forward.c ADD r float8 DEFAULT random()');
	is(await_replay($m), undef, 'back: statements that give other values are replayed');
	cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
	same_definitions_ok($m, 'rollback');
	is(admin($m, 'source', 'UPDATE forward.c SET b = 3 RETURNING b'),
		3, 'a table without a key that the way back has left can be updated');

	cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
	traces_ok($m, 'finish');
	is( admin(
			$m, $_, q{SELECT string_agg(oid::regclass::text, ' ' ORDER BY oid) FROM pg_class
		WHERE relreplident = 'f'}),
		'forward.own_full back.own_full',
		"only the application's own identities are left on the $_") for qw(source target);
	$m->{$_}->stop for qw(source target);
}

done_testing();
