<?php
// Requests for one session race through two nodes. The session's lock must lose none of their updates.

function open_session(string $address): void
{
    ini_set('session.save_handler', 'memcached');
    ini_set('session.save_path', $address);
    session_id('ada');
    // The lock is tried for under a second, after which a browser would reload the page.
    for ($tries = 1; !@session_start(); $tries++) {
        $tries < 20 or throw new Exception(error_get_last()['message']);
        session_id('ada');
    }
}

if (($argv[3] ?? '') === 'visitor') {
    for ($request = 0; $request < 10; $request++) {
        open_session($argv[1 + $request % 2]);
        $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
        session_write_close();
    }
    exit;
}

$visit = fn () => proc_open([PHP_BINARY, __FILE__, $argv[1], $argv[2], 'visitor'], [], $pipes);
foreach ([$visit(), $visit(), $visit()] as $visitor) {
    proc_close($visitor) === 0 or throw new Exception('a visitor failed');
}
open_session($argv[1]);
session_write_close();
open_session($argv[2]);
$_SESSION === ['visits' => 30] or throw new Exception(json_encode($_SESSION));
session_destroy();
open_session($argv[1]);
$_SESSION === [] or throw new Exception('the session outlived its end');
session_write_close();
echo "ok\n";
