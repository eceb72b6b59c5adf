"""A callback that makes Lightning resume an epoch exactly. Lightning finds it through an entry point.

Lightning saves and loads a loader's state, but counts the batches of an epoch by itself. Its count is wrong once the
batch size has changed, it takes a run that was stopped in mid-epoch to have finished that epoch, and it fetches from
an endless loader ahead of the step. The callback does nothing in a run that has none of cropfeed's loaders.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from cropfeed.loader.passes import Passes, is_state
from cropfeed.loader.steps import Steps


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")


def _callback(package: str) -> Any:
    """Each of Lightning's two packages takes only subclasses of its own `Callback`."""
    lightning = import_module(package)
    # Every program that uses Lightning gets this, and version 1 has other loops.
    if lightning.__version__.startswith("1."):
        return []
    return type("ExactResume", (_ExactResume, lightning.Callback), {"package": package})()


class _ExactResume:
    package: str

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return _callback, (self.package,)

    def _passes(self, trainer: Any) -> list[Passes | None]:
        """Has an entry for each training loader, which is None if that is not ours."""
        if "cropfeed.loader.fill" not in sys.modules:
            return []
        loaders = import_module(f"{self.package}.utilities").CombinedLoader(trainer.train_dataloader).flattened
        found = (getattr(getattr(one, "sampler", None), "passes", getattr(one, "_passes", None)) for one in loaders)
        return [passes if isinstance(passes, Passes) and passes.settings.training else None for passes in found]

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        states = _states(checkpoint)
        for passes in filter(None, self._passes(trainer)) if states else ():
            # Lightning holds one batch that it has not trained on yet.
            if passes.taken and passes.settings.epochs is None and trainer.fit_loop._data_fetcher.batches:
                steps, taken = passes.taken
                for state in states:
                    if state == passes.state(state["examples"]):
                        state["sample"] = int(steps.starts(np.array(taken - 1)))

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        if not _states(checkpoint):
            return
        loop = checkpoint["loops"]["fit_loop"]
        batches = loop["epoch_loop.batch_progress"]
        if batches["current"]["ready"] and not batches["is_last_batch"]:
            for epochs in (loop["epoch_progress"]["total"], loop["epoch_progress"]["current"]):
                epochs["processed"] = epochs["completed"] = epochs["started"] - 1

    def on_train_start(self, trainer: Any, _: Any) -> None:
        loop, loaders = trainer.fit_loop, self._passes(trainer)
        progress = loop.epoch_loop.batch_progress
        for passes in filter(None, loaders):
            has_state = passes.is_resuming
            passes.set_epoch(loop.epoch_progress.current.processed)
            steps, done = passes.upcoming(), progress.current.processed if loop.restarting else 0
            if done and has_state and len(loaders) == 1:
                _count_like(steps, passes.usual(), progress, trainer.num_training_batches)
            elif done and not has_state and not progress.is_last_batch:
                # A plain DataLoader has no state, so its batch size is taken to be the same as before.
                passes.resume(steps.pass_number, passes.steps(steps.pass_number, step=done).first_sample)
        if any(loaders):
            # Lightning has started its iterator already, before the epoch was known.
            iter(loop._data_fetcher)

    def on_train_epoch_start(self, trainer: Any, _: Any) -> None:
        # Lightning does this only for a loader that has a sampler, which NumPy batches do not.
        for passes in filter(None, self._passes(trainer)):
            passes.set_epoch(trainer.fit_loop.epoch_progress.current.processed)


def _count_like(steps: Steps, whole: Steps, progress: Any, limit: float) -> None:
    """Sets Lightning's count of the epoch's batches, so that the epoch ends when the remaining `steps` do."""
    if steps.first_sample == 0:
        done, progress.is_last_batch = 0, False
    elif whole.count is None or steps.count is None:
        return
    else:
        done = int(limit if progress.is_last_batch else min(whole.count - steps.count, limit - 1))
    change = done - progress.current.processed
    for name in ("ready", "started", "processed", "completed"):
        setattr(progress.current, name, getattr(progress.current, name) + change)


def _states(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    saved = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    return list(filter(is_state, saved.get("combined_loader", [])))
