# The pool syncs many tables with few processes, slots and origins.
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();
create_tables($pub, $sub, count => 300);
subscribe($pub, $sub);
sync_ok($pub, $sub, '300 tables');
done_testing();
