# Perl's Cache::Memcached: cache_memcached.pl ADDRESS ADDRESS

use strict;
use warnings;
use Cache::Memcached;

my ($one, $other) = map { Cache::Memcached->new({servers => [$_]}) } @ARGV;

$one->set("cart:$_", {pears => $_}, 600) or die for 1 .. 100;
my $carts = $other->get_multi('missing', map { "cart:$_" } 1 .. 100);
keys %$carts == 100 && $carts->{'cart:7'}{pears} == 7 or die;
$one->add('lock', 1) && !$other->add('lock', 2) or die;
$other->incr('lock', 5) == 6 && $one->decr('lock', 2) == 4 or die;
$other->replace('lock', 'a') && $one->append('lock', 'b') && $other->get('lock') eq 'ab' or die;
$one->delete('lock') && !defined $other->get('lock') or die;
$one->stats('misc')->{total}{cmd_set} > 100 or die;
$one->flush_all && !defined $other->get('cart:1') or die;
print "ok\n";
