"""A cell is one job that cropfeed and a peer both do. This module times cells, in a few processes that it keeps."""

import multiprocessing
import pkgutil
import sys
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

CLOSE = 1.25
"""A cell with a smaller speed-up gets more turns, so that noise does not decide it."""
MORE_TURNS = 2
TIME_LIMIT = 180


@dataclass(frozen=True)
class Turn:
    """A call that returns a rate, and the name of the process that makes it.

    Each framework has a process of its own. So have the peers, whose allocator settings would help cropfeed too.
    """

    process: str
    function: str  # "module:name"
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Cell:
    group: str
    name: str
    ours: Turn
    peers: dict[str, Turn]  # The fastest counts.


@dataclass(frozen=True)
class Outcome:
    group: str
    name: str
    rate: float = 0
    peer: str = ""
    peer_rate: float = 0
    failure: str | None = None

    @property
    def speed_up(self) -> float:
        return self.rate / self.peer_rate


class TurnFailed(Exception):
    """The turn raised an error, ended its process or took too long."""


@dataclass
class Timer:
    """Cells share the rates of the turns that they have in common. A process that fails is replaced."""

    _processes: dict[str, tuple[Any, Connection]] = field(default_factory=dict)
    _rates: dict[Turn, list[float]] = field(default_factory=dict)
    _failures: dict[Turn, str] = field(default_factory=dict)

    def compare(self, cell: Cell) -> Outcome:
        try:
            peer = max(cell.peers, key=lambda name: self._rate(cell.peers[name], turns=1))
            turns = (cell.peers[peer], cell.ours)
            peer_rate, rate = (self._rate(turn, turns=1) for turn in turns)
            for count in range(2, 2 + MORE_TURNS) if rate < CLOSE * peer_rate else ():
                peer_rate, rate = (self._rate(turn, count) for turn in turns)
        except TurnFailed as error:
            return Outcome(cell.group, cell.name, failure=str(error))
        return Outcome(cell.group, cell.name, rate, peer, peer_rate)

    def close(self) -> None:
        for name in list(self._processes):
            self._stop(name)

    def _rate(self, turn: Turn, turns: int) -> float:
        if turn in self._failures:
            raise TurnFailed(self._failures[turn])
        rates = self._rates.setdefault(turn, [])
        try:
            while len(rates) < turns:
                rates.append(self._run(turn))
        except TurnFailed as error:
            self._stop(turn.process)
            self._failures[turn] = f"{turn.process}: {error}"
            raise TurnFailed(self._failures[turn]) from None
        return median(rates)

    def _run(self, turn: Turn) -> float:
        if turn.process not in self._processes:
            context = multiprocessing.get_context("spawn")
            near, far = context.Pipe()
            (process := context.Process(target=_serve, args=(far,))).start()
            far.close()
            self._processes[turn.process] = process, near
        _, pipe = self._processes[turn.process]
        try:
            pipe.send(turn)
            if not pipe.poll(TIME_LIMIT):
                raise TurnFailed(f"The turn took over {TIME_LIMIT} seconds.")
            answer = pipe.recv()
        except (EOFError, ConnectionError):
            raise TurnFailed("The process died.") from None
        if isinstance(answer, str):
            raise TurnFailed(answer)
        return answer

    def _stop(self, name: str) -> None:
        process, pipe = self._processes.pop(name)
        process.kill()
        process.join()
        pipe.close()


def _serve(pipe: Connection) -> None:
    sys.stdout = sys.stderr  # The tables have stdout to themselves.
    while True:
        turn = pipe.recv()
        try:
            pipe.send(float(pkgutil.resolve_name(turn.function)(*turn.arguments)))
        except Exception as error:
            traceback.print_exc()
            pipe.send(" ".join(f"{type(error).__name__}: {error}".split())[:300])
