<?php
// PHP's Memcached class: memcached.php ADDRESS ADDRESS [binary]

function expect(mixed $expected, mixed $found): void
{
    $expected === $found or throw new Exception(var_export($found, true));
}

[$one, $other] = array_map(function ($address) use ($argv) {
    $client = new Memcached();
    $client->setOption(Memcached::OPT_BINARY_PROTOCOL, isset($argv[3]));
    $client->addServer(...explode(':', $address));
    return $client;
}, [$argv[1], $argv[2]]);

$carts = [];
for ($n = 0; $n < 100; $n++) {
    $carts["cart:$n"] = ['pears' => $n, 'note' => str_repeat('ripe ', 10 * $n)];
}
expect(true, $one->setMulti($carts, 600));
expect($carts, $other->getMulti([...array_keys($carts), 'missing']));
expect([true, false], [$one->add('lock', 1), $other->add('lock', 2)]);
expect([6, 4], [$other->increment('lock', 5), $one->decrement('lock', 2)]);
$token = $one->get('lock', null, Memcached::GET_EXTENDED)['cas'];
expect([true, false], [$other->cas($token, 'lock', 'mine'), $one->cas($token, 'lock', 'yours')]);
expect([true, 'mine'], [$other->touch('lock', 600), $one->get('lock')]);
expect([true, false], [$one->delete('lock'), $other->get('lock')]);
expect(Memcached::RES_NOTFOUND, $other->getResultCode());
expect('1.6.45', $one->getVersion()[$argv[1]]);
expect(true, $one->getStats()[$argv[1]]['cmd_set'] > 100);
expect([true, false], [$one->flush(), $other->get('cart:1')]);
echo "ok\n";
