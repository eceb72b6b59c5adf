"""How many threads start, and in which order their results are used."""

import math
import os
import time
from threading import Barrier, Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropfeed.transforms import threads

V1 = "5:cpuset:/\n4:cpu,cpuacct:/pods/a\n0::/\n"


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}/cpu.cfs_period_us": "100000\n"}


def pretend_cgroups(root, monkeypatch, groups, files):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setattr(threads, "_ROOT", root)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "400000 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 96),
        ("0::/\n", {"cpu.max": "125000 50000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "20000000 100000\n"}, 96),
        ("0::/pods/a:b\n", {"pods/a:b/cpu.max": "800000 100000\n", "pods/c/cpu.max": "100000 100000\n"}, 8),
        ("0::/pods/a\n", {"pods/a/cpu.max": "max 100000\n", "pods/cpu.max": "600000 100000\n"}, 6),
        (V1, version_1("pods/a", 400000) | version_1(".", -1), 4),
        (V1, version_1(".", 400000), 4),
        (V1, version_1("pods/a", 400000) | version_1("pods", 200000), 2),
        (V1, version_1("pods/a", -1), 96),
        ("5:cpuset:/other\n4:cpu:/\n", version_1("other", 100000), 96),
        (None, {}, 96),
    ],
)
def test_a_quota_limits_the_cores_of_a_large_host(tmp_path, monkeypatch, groups, files, cores):
    pretend_cgroups(tmp_path, monkeypatch, groups, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    assert threads.usable_cores() == cores


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/job/step\n", {"job/memory.max": "5000000\n", "job/step/memory.max": "max\n"}, 5_000_000),
        ("0::/\n", {"memory.max": "max\n"}, None),
        ("3:memory:/a\n4:cpu:/b\n", {"memory/a/memory.limit_in_bytes": "7000000\n"}, 7_000_000),
        ("3:memory:/\n", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
    ],
)
def test_a_container_limits_the_memory(tmp_path, monkeypatch, groups, files, limit):
    pretend_cgroups(tmp_path, monkeypatch, groups, files)
    assert threads.usable_memory() == (limit or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


@given(st.integers(0, 40), st.integers(1, 4), st.integers(1, 6), st.integers(0, 3), st.booleans())
def test_results_come_in_order_and_few_are_made_ahead(count, workers, ahead, spare, is_late):
    begun, results = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "_MOST_OF_A_TURN", -math.inf if is_late else math.inf)
        for result in threads.map_in_order(lambda n: begun.append(n) or -n, range(count), workers, ahead, spare):
            results.append(result)
            assert len(begun) <= len(results) + ahead + 2 * spare * is_late
    assert results == [-n for n in range(count)]


def test_spare_threads_start_while_results_reach_the_caller_late(monkeypatch):
    monkeypatch.setattr(threads, "_MOST_OF_A_TURN", -math.inf)
    together = Barrier(3, timeout=60)

    def work(number):
        # The first items keep the caller waiting, and the last three finish only side by side.
        return time.sleep(0.01) if number < 30 else together.wait()

    assert sorted(list(threads.map_in_order(work, range(33), 1, spare=2))[30:]) == [0, 1, 2]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_error_comes_after_the_results_before_it(kind):
    def work(number):
        if number == 3:
            raise kind
        return number

    results = threads.map_in_order(work, range(9), 2)
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(kind):
        next(results)


@given(st.permutations(range(12)))
def test_items_are_used_as_soon_as_those_before_them_have_come(numbers):
    used = []
    in_order = threads.InOrder(used.append)
    for count, number in enumerate(numbers, 1):
        in_order.put(number, number)
        assert used == list(range(min(set(range(13)) - set(numbers[:count]))))


def test_an_item_that_comes_while_another_is_used_neither_waits_nor_is_lost():
    used = []

    def use(item):
        if item == "first":
            (other := Thread(target=in_order.put, args=(1, "second"))).start()
            other.join()
        used.append(item)

    in_order = threads.InOrder(use)
    in_order.put(0, "first")
    assert used == ["first", "second"]


@given(st.lists(st.integers(0, 5)), st.integers(1, 4))
def test_interleaving_keeps_each_order_and_opens_few_sequences(lengths, at_once):
    running = set()

    def sequence(number):
        running.add(number)
        assert len(running) <= at_once
        yield from ((number, place) for place in range(lengths[number]))
        running.remove(number)

    items = list(threads.interleaved(map(sequence, range(len(lengths))), at_once))
    assert sorted(items, key=lambda item: item[0]) == [(n, i) for n, size in enumerate(lengths) for i in range(size)]
