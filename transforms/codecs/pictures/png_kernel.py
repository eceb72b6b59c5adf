"""Joins a PNG's chunks of pixels, and undoes its row filters, eight rows at a time.

A byte depends on its left, upper and upper-left neighbours, so one row cannot be vectorised, and that chain is
where libpng spends most of its time. But row r + 1 can run one pixel behind row r. So each step here takes one
pixel from each of eight rows, along a diagonal, as one vector. Numba has no vector types, so the step is an
intrinsic; LLVM maps it to whatever the processor has.
"""

import zlib
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from cropfeed.transforms.compiling import kernel

_ROWS = 8
_WORD = 4  # bytes that a step takes from each row
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4
_IDAT, _IEND = int.from_bytes(b"IDAT"), int.from_bytes(b"IEND")
_IDAT_CRC = zlib.crc32(b"IDAT")
_POLYNOMIAL, _ONE = 0xEDB88320, 1 << 31  # CRC-32 keeps the constant term in the highest bit


@kernel()
def join_pixel_chunks(
    data: NDArray[np.uint8], position: int, joined: NDArray[np.uint8], others: NDArray[np.int64]
) -> tuple[int, int, int]:
    """Copies the contents of the complete IDAT chunks into `joined`, and puts the others' positions in `others`.

    Returns the length of the contents, the CRC-32 that they have if every chunk's is right, and the number of others.
    A file may have hundreds of chunks, and checking each with its own call would take the GIL as often.
    """
    size = checksum = count = last_length = 0
    shift = _ONE
    while position + 12 <= len(data):
        length, kind = _word_at(data, position), _word_at(data, position + 4)
        end = position + 8 + length
        if end + 4 > len(data):
            break
        if kind == _IDAT:
            source, target = data[position + 8 : end], joined[size : size + length]
            for i in range(np.uint64(length)):
                target[i] = source[i]
            if length != last_length:
                shift, last_length = _power_of_x(8 * length), length
            # crc(a + b) is crc(a) * x**bits(b) + crc(b), and the chunk's own checksum is crc("IDAT" + b).
            checksum = _multiply(checksum ^ _IDAT_CRC, shift) ^ _word_at(data, end)
            size += length
        else:
            others[count] = position
            count += 1
            if kind == _IEND:
                break
        position = end + 4
    return size, checksum, count


@kernel()
def _word_at(data: NDArray[np.uint8], position: int) -> int:
    word: Any = 0
    for i in range(4):
        word = word << 8 | np.int64(data[position + i])
    return word


@kernel()
def _multiply(a: int, b: int) -> int:
    """Multiplies two polynomials, modulo that of CRC-32."""
    product = 0
    for term in range(32):
        product ^= b * (a >> (31 - term) & 1)
        b = (b >> 1) ^ (_POLYNOMIAL * (b & 1))
    return product


@kernel()
def _power_of_x(exponent: int) -> int:
    result, square = _ONE, _ONE >> 1
    while exponent:
        if exponent & 1:
            result = _multiply(result, square)
        square, exponent = _multiply(square, square), exponent >> 1
    return result


def headroom(row_size: int, height: int) -> int:
    """Returns the position in its buffer at which `unfilter` expects the filtered rows."""
    # One row of zeros lies above the first row. The rest keeps a band of rows from overwriting its own input.
    return (1 + min(_ROWS, height)) * row_size


@kernel()
def unfilter(buffer: NDArray[np.uint8], start: int, height: int, row_size: int, pixel_size: int) -> bool:
    """Turns the rows at `start`, each led by its filter type, into plain rows that begin at `row_size`.

    `start` is at least `headroom(row_size, height)`, and `buffer` holds all the rows. Sizes are in bytes, and
    `pixel_size` is 1 to 8. Returns False at an unknown filter type.
    """
    for i in range(row_size):
        buffer[i] = 0
    # Row r of a band has its first `_ROWS - r` pixels, and the last few, done one by one.
    steps = (row_size - _WORD) // pixel_size - _ROWS
    for top in range(0, height, _ROWS):
        rows = min(_ROWS, height - top)
        source, target = start + top * (row_size + 1) + 1, (top + 1) * row_size
        for r in range(rows):
            if buffer[source + r * (row_size + 1) - 1] > _PAETH:
                return False
        swept = rows == _ROWS and steps > 0
        if swept:
            for r in range(rows):
                lead = (_ROWS - r) * pixel_size
                _unfilter_span(
                    buffer, source + r * (row_size + 1), target + r * row_size, row_size, pixel_size, 0, lead
                )
            # A pixel of more than one word takes a second sweep, for its last bytes.
            for offset in range(0, max(pixel_size - _WORD, 0) + 1, max(pixel_size - _WORD, 1)):
                _sweep(buffer.ctypes.data, source, target, row_size, pixel_size, offset, steps)
        for r in range(rows):
            done = (_ROWS - r + steps) * pixel_size if swept else 0
            _unfilter_span(
                buffer, source + r * (row_size + 1), target + r * row_size, row_size, pixel_size, done, row_size
            )
    return True


@kernel()
def _unfilter_span(
    buffer: NDArray[np.uint8], source: int, target: int, row_size: int, pixel_size: int, first: int, stop: int
) -> None:
    kind = buffer[source - 1]
    for i in range(first, stop):
        above = np.int64(buffer[target - row_size + i])
        left = corner = prediction = np.int64(0)
        if i >= pixel_size:
            left = np.int64(buffer[target + i - pixel_size])
            corner = np.int64(buffer[target - row_size + i - pixel_size])
        if kind == _SUB:
            prediction = left
        elif kind == _UP:
            prediction = above
        elif kind == _AVERAGE:
            prediction = (left + above) >> 1
        elif kind == _PAETH:
            to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
            prediction = left if to_left <= min(to_above, to_corner) else above if to_above <= to_corner else corner
        buffer[target + i] = buffer[source + i] + prediction


_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)
_BYTES = ir.VectorType(_BYTE, _ROWS * _WORD)
_WORDS = ir.VectorType(_INT32, _ROWS)


@intrinsic
def _sweep(
    _: Any, address: Any, source: Any, target: Any, row_size: Any, pixel_size: Any, offset: Any, steps: Any
) -> Any:
    """Unfilters `steps` pixels of each row of a band, row r from pixel `_ROWS - r` on: the word at `offset` of each.

    A pixel smaller than a word spills into the next one, which is written afterwards.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _emit_sweep(builder, *arguments)
        return context.get_dummy_value()

    return numba.void(numba.uintp, *[numba.int64] * 6), generate


def _emit_sweep(
    builder: Any, address: Any, source: Any, target: Any, row_size: Any, pixel_size: Any, offset: Any, steps: Any
) -> None:
    number = row_size.type
    base = builder.inttoptr(address, _BYTE.as_pointer())
    filtered_size = builder.add(row_size, number(1))

    def pointer(start: Any, stride: Any, row: int, pixel: Any, within: Any = offset) -> Any:
        along = builder.add(builder.mul(pixel, pixel_size), within)
        return builder.gep(base, [builder.add(builder.add(start, builder.mul(stride, number(row))), along)])

    def word(start: Any, stride: Any, row: int, step: Any) -> Any:
        pixel = builder.add(step, number(_ROWS - row))
        return builder.bitcast(pointer(start, stride, row, pixel), _INT32.as_pointer())

    def pack(words: list[Any]) -> Any:
        vector = _WORDS(ir.Undefined)
        for lane, value in enumerate(words):
            vector = builder.insert_element(vector, value, _INT32(lane))
        return builder.bitcast(vector, _BYTES)

    def diagonal(start: Any, stride: Any, step: Any, top: int = 0) -> Any:
        return pack([builder.load(word(start, stride, top + row, step), align=1) for row in range(_ROWS)])

    kind_of_row = [builder.load(pointer(source, filtered_size, row, number(0), number(-1))) for row in range(_ROWS)]
    kinds = pack([builder.mul(builder.zext(kind, _INT32), _INT32(0x01010101)) for kind in kind_of_row])
    left_slot = cgutils.alloca_once_value(builder, diagonal(target, row_size, number(-1)))
    corner_slot = cgutils.alloca_once_value(builder, diagonal(target, row_size, number(-2), top=-1))
    with cgutils.for_range(builder, steps) as loop:
        left, corner = builder.load(left_slot), builder.load(corner_slot)
        # A row's latest pixel lies above the next pixel of the row below. The first row loads its own from memory.
        over_band = builder.load(word(target, row_size, -1, builder.sub(loop.index, number(1))), align=1)
        incoming = builder.insert_element(_WORDS(ir.Undefined), over_band, _INT32(0))
        moved_down = builder.shuffle_vector(builder.bitcast(left, _WORDS), incoming, _WORDS([_ROWS, *range(_ROWS - 1)]))
        above = builder.bitcast(moved_down, _BYTES)
        prediction = _emit_prediction(builder, kinds, left, above, corner)
        pixels = builder.add(diagonal(source, filtered_size, loop.index), prediction)
        words = builder.bitcast(pixels, _WORDS)
        for row in range(_ROWS):
            builder.store(builder.extract_element(words, _INT32(row)), word(target, row_size, row, loop.index), align=1)
        builder.store(pixels, left_slot)
        builder.store(above, corner_slot)


def _emit_prediction(builder: Any, kinds: Any, left: Any, above: Any, corner: Any) -> Any:
    """Emits each lane's prediction by its own row's filter, without leaving 8 bits."""

    def every(value: int) -> Any:
        return _BYTES([value] * _BYTES.count)

    def at_most(a: Any, b: Any) -> Any:
        return builder.icmp_unsigned("<=", a, b)

    def distance(a: Any, b: Any) -> Any:
        return builder.sub(builder.select(at_most(a, b), b, a), builder.select(at_most(a, b), a, b))

    to_left, to_above = distance(above, corner), distance(left, corner)
    nearer = builder.select(at_most(to_left, to_above), left, above)
    to_nearer = builder.select(at_most(to_left, to_above), to_left, to_above)
    # The corner can win only if it lies between the other two, and then its distance is the difference of theirs.
    between = builder.xor(at_most(corner, left), at_most(corner, above))
    corner_wins = builder.and_(between, builder.not_(at_most(to_nearer, distance(to_left, to_above))))
    average = builder.add(builder.and_(left, above), builder.lshr(builder.xor(left, above), every(1)))
    paeth = builder.select(corner_wins, corner, nearer)
    prediction = every(0)
    for kind, value in ((_SUB, left), (_UP, above), (_AVERAGE, average), (_PAETH, paeth)):
        prediction = builder.select(builder.icmp_unsigned("==", kinds, every(kind)), value, prediction)
    return prediction
