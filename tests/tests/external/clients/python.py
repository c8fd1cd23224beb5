"""Python's clients: python.py ADDRESS ADDRESS CLIENT."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

ADDRESSES = sys.argv[1:3]
PAIRS = [(host, int(port)) for host, port in (it.split(":") for it in ADDRESSES)]
CARTS = {f"cart:{n}": {"pears": n} for n in range(200)}
PHOTO = os.urandom(500_000)


def race(work, times):
    """Runs work(side) all at once, half of the time through each node."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, [n % 2 for n in range(times)]))


def everyday_commands(one, other):
    """What the clients that descend from python-memcached have in common."""
    assert one.set_multi(CARTS) == []
    assert other.get_multi([*CARTS, "missing"]) == CARTS
    assert one.set("photo", PHOTO) and other.get("photo") == PHOTO
    assert one.add("lock", "mine", 30) and not other.add("lock", "yours", 30)
    assert other.replace("lock", "ours") and one.get("lock") == "ours"
    assert one.set("visits", 10)
    assert other.incr("visits", 5) == 15 and one.decr("visits", 20) == 0
    assert one.delete("lock") and other.get("lock") is None
    one.delete_multi(list(CARTS)[:100])
    assert len(other.get_multi(list(CARTS))) == 100
    one.flush_all()
    assert other.get("photo") is None


def use_pylibmc(binary):
    import pylibmc

    one, other = (pylibmc.Client([it], binary=binary) for it in ADDRESSES)
    everyday_commands(one, other)
    assert one.set("list", "b") and other.append("list", "c")
    assert one.prepend("list", "a") and other.touch("list", 600)
    one.behaviors = other.behaviors = {"cas": True}
    value, token = one.gets("list")
    assert value == "abc"
    assert other.cas("list", "d", token) and not one.cas("list", "e", token)
    assert int(one.get_stats()[0][1]["cmd_set"]) > 0


def use_pylibmc_text():
    use_pylibmc(binary=False)


def use_pylibmc_binary():
    use_pylibmc(binary=True)


def use_python_memcached():
    import memcache

    one, other = (memcache.Client([it]) for it in ADDRESSES)
    everyday_commands(one, other)
    assert one.set("list", "a") and other.append("list", "b")
    assert other.touch("list", 600) and one.get("list") == "ab"
    assert "curr_items" in one.get_stats()[0][1]


def use_bmemcached():
    import bmemcached

    one, other = (bmemcached.Client([it]) for it in ADDRESSES)
    everyday_commands(one, other)
    assert one.set("a key with spaces", "a")
    value, token = other.gets("a key with spaces")
    assert value == "a" and one.cas("a key with spaces", "b", token)
    assert not other.cas("a key with spaces", "c", token)
    assert [one.incr("new", 1), other.incr("new", 1)] == [0, 1]
    assert "curr_items" in one.stats()[ADDRESSES[0]]


def use_pymemcache():
    from pymemcache.client.base import Client

    one, other = (Client(it) for it in PAIRS)
    # These writes wait for no reply. The next reply says that they are all done.
    one.set_many({key: key for key in CARTS})
    one.set("list", "lost")
    one.delete("list")
    one.add("list", "b")
    one.add("list", "refused")
    one.append("list", "c")
    one.prepend("list", "a")
    one.touch("list", 600)
    one.set("huge", bytes(2 << 20))
    one.set("visits", 1)
    assert one.version().startswith(b"1.6.")
    assert other.get_many(list(CARTS)) == {key: key.encode() for key in CARTS}
    assert other.get("huge") is None and other.incr("visits", 2) == 3
    value, token = other.gets("list")
    assert value == b"abc"
    assert one.cas("list", "d", token) and not other.cas("list", "e", token)
    assert one.stats()[b"cmd_set"] > 200


def use_aiomcache():
    import aiomcache

    async def work():
        one, other = (aiomcache.Client(*it) for it in PAIRS)
        assert await one.set(b"photo", PHOTO) and await one.set(b"visits", b"0")
        assert await other.multi_get(b"photo", b"missing") == (PHOTO, None)
        counts = await asyncio.gather(*(it.incr(b"visits") for it in [one, other] * 25))
        assert sorted(counts) == list(range(1, 51))
        _, token = await one.gets(b"visits")
        assert await other.cas(b"visits", b"0", token)
        assert await one.touch(b"photo", 600) and await one.delete(b"photo")
        assert await other.get(b"photo") is None
        assert b"curr_items" in await one.stats()
        await asyncio.gather(one.close(), other.close())

    asyncio.run(work())


def use_django(backend):
    from django.conf import settings
    from django.core.cache import caches

    backend = f"django.core.cache.backends.memcached.{backend}"
    settings.configure(
        CACHES={it: {"BACKEND": backend, "LOCATION": it} for it in ADDRESSES}
    )
    one, other = (caches[it] for it in ADDRESSES)
    assert one.set_many(CARTS) == [] and other.get_many(CARTS) == CARTS
    assert one.add("lock", 1) and not other.add("lock", 2)
    assert other.incr("lock", 4) == 5 and one.decr("lock") == 4
    assert one.get_or_set("page", "first") == other.get_or_set("page", "second")
    one.set("forever", 1, timeout=None)
    one.set("next-season", 2, timeout=90 * 86400)
    assert other.get_many(["forever", "next-season"]) == {
        "forever": 1,
        "next-season": 2,
    }
    # Django sends this as -1, which pylibmc refuses to pass on.
    if "PyMemcache" in backend:
        one.set("page", "gone", timeout=0)
        assert other.get("page") is None
    assert other.touch("forever", 600) and not other.touch("missing")
    assert one.delete("lock") and not other.delete("lock")
    one.clear()
    assert other.get_many(CARTS) == {}


def use_django_pylibmc():
    use_django("PyLibMCCache")


def use_django_pymemcache():
    use_django("PyMemcacheCache")


def use_limits():
    from limits import parse, storage, strategies

    import_module(
        "pymemcache"
    )  # limits would import it lazily, in every thread at once.

    def hit(side):
        shared = storage.storage_from_string(f"memcached://{ADDRESSES[side]}")
        return strategies.FixedWindowRateLimiter(shared).hit(parse("25/hour"), "ada")

    assert sum(race(hit, 60)) == 25


def use_meta_memcache():
    import meta_memcache as meta

    clients = one, other = [
        meta.CacheClient.cache_client_from_servers(
            [meta.ServerAddress(*it)], meta.connection_pool_factory_builder()
        )
        for it in PAIRS
    ]
    assert all(one.set(key, cart, ttl=600) for key, cart in CARTS.items())
    found = other.multi_get([meta.Key(key) for key in CARTS])
    assert {key.key: cart for key, cart in found.items()} == CARTS
    assert one.set("clé à part", PHOTO, ttl=600) and other.get("clé à part") == PHOTO
    cart, token = other.get_cas("cart:1")
    assert cart == CARTS["cart:1"] and token is not None
    swapped = [it.set("cart:1", "swapped", ttl=600, cas_token=token) for it in clients]
    assert swapped == [True, False]
    assert not other.set("cart:1", "refused", ttl=600, cas_token=1)
    added = [it.set("lock", 1, 600, set_mode=meta.SetMode.ADD) for it in clients]
    assert added == [True, False]
    assert one.delta_initialize_and_get("visits", 1, 10, 600) == 10
    assert other.delta_and_get("visits", 5) == 15

    # The client that is to recompute a value is shown a miss; the rest get the old one.
    assert one.set("report", "old", ttl=20)
    soon = meta.RecachePolicy(ttl=30)
    seen = race(lambda side: clients[side].get("report", recache_policy=soon), 16)
    assert (seen.count(None), seen.count("old")) == (1, 15)
    assert one.set("report", "stale", ttl=600)
    keep = meta.StalePolicy(mark_stale_on_deletion_ttl=600)
    assert other.delete("report", stale_policy=keep)
    seen = race(lambda side: clients[side].get("report"), 16)
    assert (seen.count(None), seen.count("stale")) == (1, 15)

    lease = meta.LeasePolicy()
    assert one.get_or_lease("index", lease) is None
    built = other.get_or_lease(
        "index", lease, lease_wait_fn=lambda _: one.set("index", "built", ttl=600)
    )
    assert built == "built"


globals()[f"use_{sys.argv[3]}"]()
print("ok")
