import pytest

from fabric.store.leases import Leases


@pytest.fixture
def host(database):
    return lambda id, namespace="ns": Leases(database, namespace, id, renew_s=5, ttl_s=15)


async def keep_renewing(store, seconds, *hosts):
    for _ in range(seconds // 5):
        await store.advance(5)
        for each in hosts:
            assert await each.renew()


async def test_replicas_of_one_name_get_ids_of_their_own_and_an_id_returns_with_a_higher_epoch(host):
    first, second = await host("a").enrol("web"), await host("b").enrol("web")
    await host("a").bury("a")
    third, elsewhere = await host("c").enrol("web"), await host("d", "other").enrol("web")
    assert [each.node_id for each in (first, second, third, elsewhere)] == ["web", "web-2", "web", "web"]
    assert third.epoch == first.epoch + 1


async def test_an_epoch_rises_even_after_its_id_was_forgotten(host, store):
    before = await host("a").enrol("web")
    await host("a").bury("a")
    await store.advance(2 * 86_400)
    await host("b").forget_departed()
    assert (await host("b").enrol("web")).epoch > before.epoch


async def test_a_silent_host_is_buried_at_the_end_of_its_lease_and_must_enrol_again(host, store):
    steady, silent = host("steady"), host("silent")
    await steady.enrol("a"), await silent.enrol("b")
    await keep_renewing(store, 10, steady)
    assert await steady.bury_lapsed() == []
    await keep_renewing(store, 5, steady)
    assert await steady.bury_lapsed() == ["silent"]
    assert not await silent.renew()


async def test_after_an_outage_nobody_is_buried_until_a_whole_lease_has_passed(host, store):
    early, late, dead = host("early"), host("late"), host("dead")
    for each in (early, late, dead):
        await each.enrol("node")
    await keep_renewing(store, 30, early, late, dead)
    await store.advance(60)

    assert await early.bury_lapsed() == []
    assert await early.renew() and await early.bury_lapsed() == []
    await keep_renewing(store, 10, early, late)
    assert await early.bury_lapsed() == []
    await keep_renewing(store, 5, early, late)
    assert await early.bury_lapsed() == ["dead"]


async def test_a_role_has_one_holder_and_passes_on_when_that_is_buried(host):
    one, other = host("one"), host("other")
    await one.enrol("a"), await other.enrol("b")
    assert [await each.hold("directory") for each in (one, other, one)] == [True, False, True]
    await other.bury("one")
    assert [await each.hold("directory") for each in (one, other, one)] == [False, True, False]
