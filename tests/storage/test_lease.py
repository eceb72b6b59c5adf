"""The lock on OUT in buckets, and on disks that have no flock."""

import errno
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

import cropfeed
from cropfeed.records.manifest import MANIFEST, Manifest
from cropfeed.records.output import Output
from cropfeed.storage import lease
from cropfeed.storage.schemes import storage_at


def break_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, "flock has failed")

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.fixture(params=["disk", "s3", "gcs"])
def out(request, tmp_path, monkeypatch):
    if request.param != "disk":
        return storage_at(f"{request.getfixturevalue(request.param).address}/out")
    break_flock(monkeypatch, errno.ENOSYS)
    return storage_at(tmp_path / "out")


@pytest.fixture
def quick_renewals(monkeypatch):
    """The lease stays long, so that a busy machine cannot make it expire."""
    monkeypatch.setattr(lease, "_RENEWALS_PER_LEASE", 600)
    monkeypatch.setattr(lease, "_LOOKS_PER_LEASE", 600)


@pytest.fixture
def paused_holders(monkeypatch):
    monkeypatch.setattr(lease, "repeating", lambda *_: nullcontext())
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.05)


def test_a_live_holder_excludes_others_until_it_ends(out, photos, quick_renewals):
    with Output(out).locked(), pytest.raises(cropfeed.Error, match="Another build is writing"):
        cropfeed.build("sr", photos, out.root, scale=2)
    with Output(out).locked():
        pass
    assert [file.path for file in out.walk(".cropfeed", lambda _: True) if file.path != ".cropfeed/lock"] == []


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_of_many_claimants_on_a_disk_without_flock_at_most_one_wins(tmp_path, monkeypatch, quick_renewals, number):
    break_flock(monkeypatch, number)
    storage, start, end = storage_at(tmp_path), threading.Barrier(6), threading.Barrier(6)

    def claim(_):
        start.wait(60)
        with suppress(BlockingIOError), storage.lock("lock"):
            end.wait(60)
            return True
        end.wait(60)
        return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(claim, range(6))) <= 1
    with storage.lock("lock") as revocation:
        assert revocation


def test_another_failure_of_flock_is_an_error(photos, tmp_path, monkeypatch):
    break_flock(monkeypatch, errno.EIO)
    with pytest.raises(cropfeed.Error, match="flock has failed"):
        cropfeed.build("sr", photos, tmp_path, scale=2)


@pytest.mark.parametrize("clock", [b"0", b"99999999999999999999"])
def test_a_lease_expires_or_lives_whatever_its_holder_s_clock_says(tmp_path, monkeypatch, clock):
    storage, renewals = storage_at(tmp_path), iter(range(100))
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.05)
    storage.write("lock/other", clock)
    with monkeypatch.context() as patch, pytest.raises(BlockingIOError):
        patch.setattr(lease.time, "sleep", lambda _: storage.write("lock/other", clock + b".%d" % next(renewals)))
        lease.holding_lease(storage, "lock").__enter__()
    with lease.holding_lease(storage, "lock"):
        assert storage.size("lock/other") is None


@pytest.mark.parametrize("moment", ["before the commit", "after the last check"])
def test_a_worker_cannot_commit_once_its_launcher_has_lost_the_lease(out, x2, monkeypatch, paused_holders, moment):
    cropfeed.copy(x2, out.root)
    old, manifest, put_in_place = out.read(MANIFEST), Manifest.read(out), Output._put_in_place

    def take_over_and_put_in_place(*arguments):
        cropfeed.clean(out.root)
        put_in_place(*arguments)

    with (launcher := Output(out)).locked():
        worker = pickle.loads(pickle.dumps(launcher))
        if moment == "before the commit":
            cropfeed.clean(out.root)
        else:
            monkeypatch.setattr(Output, "_put_in_place", take_over_and_put_in_place)
        with pytest.raises(cropfeed.Error, match="another has taken it over"):
            worker.commit(manifest, [], b"another manifest")
    assert out.read(MANIFEST) == old


def test_a_build_that_loses_its_lease_publishes_nothing_and_resumes(photos, tmp_path, monkeypatch, paused_holders):
    break_flock(monkeypatch, errno.ENOLCK)
    publish = Output.publish

    def take_over_and_publish(output, receipt):
        with Output(output.storage).locked():
            publish(output, receipt)

    with monkeypatch.context() as patch, pytest.raises(cropfeed.Error, match="another has taken it over"):
        patch.setattr(Output, "publish", take_over_and_publish)
        cropfeed.build("sr", photos, tmp_path, scale=2)
    assert not (tmp_path / MANIFEST).exists()
    assert cropfeed.build("sr", photos, tmp_path, scale=2).shards_reused == 1


def test_a_lost_lease_is_named_as_the_cause_of_a_failed_write(tmp_path, monkeypatch, paused_holders):
    break_flock(monkeypatch, errno.ENOSYS)
    first, second = Output(storage_at(tmp_path)), Output(storage_at(tmp_path))
    with (
        pytest.raises(cropfeed.Error, match="another has taken it over"),
        first.locked(),
        first.storage.create(first.work_path("shard")),
        second.locked(),
    ):
        pass


def test_a_holder_that_wakes_up_does_not_get_its_lease_back(tmp_path, monkeypatch, paused_holders):
    storage, renewals = storage_at(tmp_path), []
    monkeypatch.setattr(lease, "repeating", lambda renew, _: nullcontext(renewals.append(renew)))
    with lease.holding_lease(storage, "lock") as first:
        with lease.holding_lease(storage, "lock") as second:
            renewals[0]()
            assert (storage.size(first), storage.size(second)) == (0, None)
        monkeypatch.setattr(lease.time, "sleep", lambda _: renewals[0]())
        with lease.holding_lease(storage, "lock") as third:
            assert storage.size(third) is None


def test_a_job_that_starts_after_its_launcher_has_ended_may_commit(out, x2):
    """That is how a job runs that was only staged."""
    cropfeed.copy(x2, out.root)
    with (launcher := Output(out)).locked():
        worker = pickle.loads(pickle.dumps(launcher))
    cropfeed.clean(out.root)
    worker.commit(Manifest.read(out), [], out.read(MANIFEST) + b" ")
    assert out.read(MANIFEST).endswith(b" ")
