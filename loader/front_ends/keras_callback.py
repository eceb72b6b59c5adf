"""Saves and restores the place of a tf.data dataset, as Keras saves and restores a model."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from cropfeed.errors import Error, explain_os_errors, needs_extra
from cropfeed.storage.local import LocalStorage

with needs_extra("tensorflow", "cropfeed.keras"):
    import tensorflow as tf

    from cropfeed.loader.front_ends.tf_lifetime import tied_to


class Resume(tf.keras.callbacks.Callback):
    """Makes `fit` go on with the samples that follow its checkpoint, even with another batch size or crop.

        callbacks = [keras.callbacks.BackupAndRestore("backup"), cropfeed.keras.Resume(train, "place.json")]

    `dataset` is from `train_dataset`, or derived from one batch for batch. The file gets the place at which each epoch
    starts, so it suits a checkpoint of any epoch, whether `BackupAndRestore` or `initial_epoch` names that.
    """

    def __init__(self, dataset: tf.data.Dataset, path: str | os.PathLike[str]) -> None:
        super().__init__()
        found = list(tied_to(dataset)) if isinstance(dataset, tf.data.Dataset) else []
        if len(found) != 1 or not found[0][1].settings.training:
            raise Error("Resume takes the dataset that cropfeed.train_dataset returned, or one that is made from it.")
        (self._filler, self._passes), self._path = found[0], Path(path).expanduser()

    def on_train_begin(self, logs: Any = None) -> None:
        self._states: dict[str, Any] | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        examples, whole = self._filler.stream.fingerprint, self._passes.usual()
        if whole.count not in (None, self.params["steps"]):
            raise Error("Resume needs an endless dataset with steps_per_epoch, or a finite one without it.")
        with explain_os_errors():
            if self._states is None:
                self._states = self._resume(epoch, examples)
            state = self._states[str(epoch)]
            # The next epoch's place is saved now, so that it is there before any checkpoint of this epoch is.
            if whole.count is None:
                steps = -(-self.params["steps"] // self.model.steps_per_execution) * self.model.steps_per_execution
                following = {"sample": int(self._passes.steps(0, state["sample"]).starts(np.array(steps)))}
            else:
                following = {"pass_number": state["next_pass"], "sample": 0, "next_pass": state["next_pass"] + 1}
            self._states[str(epoch + 1)] = state | following
            LocalStorage(str(self._path.parent)).write(self._path.name, json.dumps(self._states).encode())

    def _resume(self, epoch: int, examples: str) -> dict[str, Any]:
        try:
            saved = json.loads(self._path.read_bytes()) if self._path.exists() else {}
            earlier = {number: state for number, state in saved.items() if int(number) < epoch}
        except (ValueError, AttributeError):
            raise Error(f"{self._path} was not written by cropfeed.keras.Resume. Give another path.") from None
        if epoch and str(epoch) in saved:
            self._passes.load_state(saved[str(epoch)], examples)
        elif epoch:
            raise Error(
                f"Training resumes at epoch {epoch}, but {self._path} has no place for that epoch. "
                "Give the file of the earlier run, or resume with start_sample and without this callback."
            )
        return earlier | {str(epoch): self._passes.state(examples)}
