# Connection strings and login triggers that must not lead the program astray.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef);
my ($source, $target) = @$m{qw(source target)};

admin($m, 'source', 'CREATE TABLE logins (who name); GRANT ALL ON logins TO PUBLIC');
admin($m, 'source', <<~'SQL') if major_version($source) >= 17;
	CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS
		$$BEGIN INSERT INTO public.logins VALUES (session_user); END$$;
	CREATE EVENT TRIGGER note ON login EXECUTE FUNCTION note();
	SQL

local $ENV{PGSERVICEFILE} = $source->basedir . '/services';
append_to_file($ENV{PGSERVICEFILE},
	"[new]\nhost=@{[ $target->host ]}\nport=@{[ $target->port ]}\ntarget_session_attrs=read-write\n"
);
$m->{options} = ['--target=service=new'];

cli_ok($m, 'migrate', 0, qr/verified/, 'a service that names no database');
is(sql($target, "SELECT to_regclass('logins')"), '', 'does not lead to "postgres"');
cli_ok($m, $_, 0, qr/./, "$_ gets past the fence")
  for 'migrate', 'status', 'switchover --reverse', 'status', 'rollback --reverse', 'switchover',
  'finish --lift-fence';
is(admin($m, $_, "SELECT count(*) FROM pg_event_trigger WHERE evtenabled <> 'O'"),
	0, "the login trigger is enabled on the $_")
  for qw(source target);

done_testing();
