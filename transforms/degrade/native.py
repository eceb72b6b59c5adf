"""What the degradations' kernels need beyond Numba: raw addresses, and arithmetic on explicit vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT32, INT64, FLOAT32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
IMAGE = types.float32[:, :, ::1]


@intrinsic
def pointer_to(_context: Any, _address: Any) -> Any:
    """Turns an address into a pointer for `numba.carray`."""
    return types.voidptr(types.int64), lambda _context, builder, _, values: builder.inttoptr(
        values[0], cgutils.voidptr_t
    )


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        instruction = getattr(self.builder, on_floats if self.is_float else on_integers)
        return Vector(self.builder, instruction(self.value, self.like(other).value))

    return apply


class Vector:
    """An LLVM vector of int32 or float32, in an intrinsic that is being generated. Its operators emit instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.lanes, self.is_float = value.type.count, value.type.element == FLOAT32

    @classmethod
    def load(cls, builder: Any, address: Any, kind: Any, lanes: int) -> "Vector":
        return cls(builder, builder.load(builder.inttoptr(address, ir.VectorType(kind, lanes).as_pointer()), align=4))

    @classmethod
    def spread(cls, builder: Any, scalar: Any, lanes: int) -> "Vector":
        first = cls(builder, builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT32(0)))
        return first.shuffled(first, [0] * lanes)

    def store(self, address: Any) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address, self.value.type.as_pointer()), align=4)

    def like(self, other: Any) -> "Vector":
        """Returns a vector as it is, and a number in every lane."""
        return other if isinstance(other, Vector) else Vector(self.builder, self.value.type([other] * self.lanes))

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __and__ = _operator("and_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")
    shifted_unsigned = _operator("lshr")

    def call(self, name: str, *others: Any) -> "Vector":
        """Applies one of LLVM's functions, such as fma, sqrt or smax."""
        values = [self.like(one).value for one in (self, *others)]
        signature = ir.FunctionType(self.value.type, [self.value.type] * len(values))
        full_name = f"llvm.{name}.v{self.lanes}{'f32' if self.is_float else 'i32'}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return Vector(self.builder, self.builder.call(function, values))

    def cast(self, instruction: str) -> "Vector":
        """Goes from integers to floats or back, by an instruction such as sitofp or bitcast."""
        kind = ir.VectorType(INT32 if self.is_float else FLOAT32, self.lanes)
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, kind))

    def shuffled(self, other: "Vector", lanes: list[int]) -> "Vector":
        order = ir.VectorType(INT32, len(lanes))(lanes)
        return Vector(self.builder, self.builder.shuffle_vector(self.value, other.value, order))


def transposed(rows: list[Vector]) -> list[Vector]:
    """Transposes the squares that lie side by side in some vectors. Their number is a power of two."""
    side, lanes = len(rows), rows[0].lanes
    zips = [
        [lane // side * side + start + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
        for start in (0, side // 2)
    ]
    for _ in range(side.bit_length() - 1):
        rows = [rows[n].shuffled(rows[n + side // 2], order) for n in range(side // 2) for order in zips]
    return rows


def offset(builder: Any, address: Any, count: Any, step: Any) -> Any:
    """Emits address + count * step. The last two may be plain numbers."""
    return builder.add(address, builder.mul(*(INT64(one) if isinstance(one, int) else one for one in (count, step))))
