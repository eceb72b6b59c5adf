"""How the launching process and the workers talk: through small files, which works the same on every runner."""

from dataclasses import dataclass
from typing import TypeVar

from cropfeed.records.manifest import OWN_FOLDER
from cropfeed.storage.base import JsonFile, Storage

T = TypeVar("T")

_FOLDER = f"{OWN_FOLDER}/mail"
_DONE = f"{_FOLDER}/done"


@dataclass(frozen=True)
class Mailbox:
    storage: Storage

    def letter(self, name: str) -> JsonFile:
        return JsonFile(self.storage, f"{_FOLDER}/{name}.json")

    def mark_done(self, work: str, amount: int) -> None:
        """Retried work leaves the same mark, so it counts once."""
        self.storage.write(f"{_DONE}/{work}-{amount}", b"")

    def amount_done(self) -> int:
        amounts = (file.path.rpartition("-")[2] for file in self.storage.files(_DONE))
        return sum(int(amount) for amount in amounts if amount.isdigit())

    def clear(self) -> None:
        self.storage.remove([file.path for folder in (_DONE, _FOLDER) for file in self.storage.files(folder)])
