"""The kernels of the `tiles` encoding, which run without the GIL. docs/format.md describes the bytes.

A line is one row of one channel of a tile, and is handled as one of LLVM's portable vectors. The helpers and the
layout's constants are in this file because Numba's cache notices changes to no other.

No stored bytes can send a kernel out of bounds. `find_tiles` accepts only ranges that lie inside the image's bytes. A
decoder copies each tile into a buffer of its own, checks the checksum and the widths there, and then reads only that
copy. Where it writes depends on the crop alone.
"""

from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel

WIDTH, HEIGHT = 64, 16
BAND = 32
"""Tiles lie column by column within bands of this many rows of tiles, so that those of one crop are close together."""

TILE = np.dtype(
    [("address", np.int64), ("length", np.int64), *((name, np.int32) for name in ("run", "number", "top", "left"))]
)
"""A tile under a crop. Its address counts from the start of its run, until `plan_jobs` has added that."""
_JOB_FIELDS = ("tiles", "count", "identity", "height", "width", "bottom", "origin", "row_bytes")
JOB = np.dtype([(name, np.int64) for name in _JOB_FIELDS])
"""All that a decoder needs for one crop. `origin` is where the image's first pixel would lie in the canvas.

The canvas begins with the decoder's scratch memory.
"""

_GROUPS = 8
"""A line has this many groups of eight values. A group of width w takes w bytes."""
_WIDTHS_BYTES = _GROUPS // 2
_CHECKSUM_BYTES = 4
_CHECKSUM_LANES = 32
_CHECKSUM_BLOCK = 4 * _CHECKSUM_LANES
_PRIMES = (0x9E3779B1, 0x85EBCA77)
_CACHE_LINE = 64
_TILES_AHEAD = 2
_NO_RUN = -1
_EACH_BYTE = 0x0101010101010101

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES, _WORDS = ir.VectorType(_I8, WIDTH), ir.VectorType(_I64, _GROUPS)
_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
_fill = types.ExternalFunction("memset", types.intp(types.intp, types.intc, types.intp))


class _Vectors:
    """Emits LLVM instructions. It is an `IRBuilder` with the operations that are needed often."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builder, name)

    def read(self, kind: Any, address: Any, offset: int = 0) -> Any:
        return self.load(self.inttoptr(self.add(address, _I64(offset)), kind.as_pointer()), align=1)

    def write(self, value: Any, address: Any, offset: int = 0) -> None:
        self.store(value, self.inttoptr(self.add(address, _I64(offset)), value.type.as_pointer()), align=1)

    def pick(self, lanes: Iterable[int], first: Any, second: Any = None) -> Any:
        """The lanes are counted through both vectors. The second is zero unless it is given."""
        numbers = list(lanes)
        return self.shuffle_vector(first, second or first.type(None), ir.VectorType(_I32, len(numbers))(numbers))

    def invoke(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, signature, name), arguments)

    def shifted(self, line: Any, places: int) -> Any:
        """Moves the values of a line to the right, and brings in zeros."""
        return self.pick((lane - places if lane >= places else WIDTH for lane in range(WIDTH)), line)

    def masks_and_biases(self, widths: Any) -> tuple[Any, Any]:
        """Returns 2**w - 1 and 2**w // 2 in each byte of a group of width w."""
        ones, wide = _all(_WORDS, _EACH_BYTE), ir.VectorType(ir.IntType(16), WIDTH)
        masks = self.bitcast(self.sub(self.shl(ones, widths), ones), _BYTES)
        return masks, self.trunc(self.lshr(self.add(self.zext(masks, wide), _all(wide, 1)), _all(wide, 1)), _BYTES)


def _all(kind: Any, value: int) -> Any:
    return kind([value] * kind.count)


def _line_type(itemsize: int) -> Any:
    return ir.VectorType(ir.IntType(8 * itemsize), WIDTH)


def _colours(channels: int) -> int:
    """The number of channels that are coded together. Of three, the middle one is subtracted from the others."""
    return 3 if channels % 3 == 0 else 1


@intrinsic
def _pointer(_context: Any, _address: Any) -> Any:
    return types.voidptr(types.int64), lambda _c, builder, _s, arguments: builder.inttoptr(*arguments, _I8.as_pointer())


@intrinsic
def _uint32_at(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(_Vectors(builder).read(_I32, *arguments), _I64)

    return types.int64(types.int64), generate


@intrinsic
def _set_uint32(_context: Any, _address: Any, _value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _Vectors(builder).write(builder.trunc(arguments[1], _I32), arguments[0])

    return types.void(types.int64, types.int64), generate


@intrinsic
def _prefetch(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for_reading, into_second_level, as_data = _I32(0), _I32(2), _I32(1)
        pointer = builder.inttoptr(*arguments, _I8.as_pointer())
        _Vectors(builder).invoke("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_second_level, as_data)

    return types.void(types.int64), generate


@intrinsic
def _call_decoder(_context: Any, _decoder: Any, _job: Any, _canvas: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        decode = builder.inttoptr(arguments[0], ir.FunctionType(_I64, [_I64, _I64]).as_pointer())
        return builder.call(decode, arguments[1:])

    return types.int64(*[types.int64] * 3), generate


@intrinsic
def _checksum(_context: Any, _body: Any, _length: Any, _identity: Any, _number: Any) -> Any:
    """Returns the checksum of a tile's body. It first pads the body with zeros, so a block after it must be free.

    Every step can be undone, so a change to one word of the body, or to the identity or the number, always shows.
    """
    kind = ir.VectorType(_I32, _CHECKSUM_LANES)
    weights = kind([pow(_PRIMES[0], lane + 1, 1 << 32) for lane in range(_CHECKSUM_LANES)])

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (body, length, identity, number) = _Vectors(builder), arguments
        emit.write(kind(None), emit.add(body, length))
        seeds = kind(None)
        for lane, seed in enumerate((identity, number, length)):
            seeds = emit.insert_element(seeds, emit.trunc(seed, _I32), _I32(lane))
        state = cgutils.alloca_once_value(builder, seeds)
        with cgutils.for_range_slice(builder, body, emit.add(body, length), _I64(_CHECKSUM_BLOCK)) as (block, _):
            sums = emit.add(emit.load(state), emit.mul(emit.read(kind, block), _all(kind, _PRIMES[1])))
            rotated = emit.or_(emit.shl(sums, _all(kind, 13)), emit.lshr(sums, _all(kind, 19)))
            emit.store(emit.mul(rotated, _all(kind, _PRIMES[0])), state)
        return emit.zext(emit.invoke("llvm.vector.reduce.add.v32i32", _I32, emit.mul(emit.load(state), weights)), _I64)

    return types.int64(*[types.int64] * 4), generate


def _prime_factors(number: int) -> list[int]:
    least = next((factor for factor in range(2, number + 1) if number % factor == 0), None)
    return [least, *_prime_factors(number // least)] if least else []


def _transpose(builder: Any, channels: int, itemsize: int, interleaves: bool, source: Any, to: Any, spare: Any) -> None:
    """Turns the lines of a row into pixels, or the other way round. `spare` has room for two rows.

    It takes one pass for each prime factor of the channels, since a shuffle of few vectors is far cheaper for each.
    """
    emit, line, line_bytes = _Vectors(builder), _line_type(itemsize), WIDTH * itemsize
    factors = _prime_factors(channels) or [1]
    for step, factor in enumerate(factors):
        out = to if step == len(factors) - 1 else emit.add(spare, _I64(step % 2 * channels * line_bytes))
        apart = channels // factor * line_bytes
        with cgutils.for_range_slice(builder, _I64(0), _I64(apart), _I64(line_bytes)) as (offset, _):
            if interleaves:
                lines = [emit.read(line, emit.add(source, offset), part * apart) for part in range(factor)]
                while len(lines) > 2:
                    pairs = [lines[start : start + 2] for start in range(0, len(lines), 2)]
                    lines = [emit.pick(range(2 * pair[0].type.count), *pair) for pair in pairs]
                mixed = emit.pick((lane % factor * WIDTH + lane // factor for lane in range(factor * WIDTH)), *lines)
                emit.write(mixed, emit.add(out, emit.mul(offset, _I64(factor))))
            else:
                start = emit.add(source, emit.mul(offset, _I64(factor)))
                mixed = emit.read(ir.VectorType(line.element, factor * WIDTH), start)
                for part in range(factor):
                    emit.write(
                        emit.pick(range(part, factor * WIDTH, factor), mixed), emit.add(out, offset), part * apart
                    )
        source = out


@intrinsic(prefer_literal=True)
def _transpose_row(
    _context: Any, channels: Any, itemsize: Any, interleaves: Any, _source: Any, _to: Any, _spare: Any
) -> Any:
    literals = (channels, itemsize, interleaves)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _transpose(builder, *(one.literal_value for one in literals), *arguments[3:])

    return types.void(*literals, *[types.int64] * 3), generate


def _pack(emit: _Vectors, values: Any, widths_at: Any, groups_at: Any) -> Any:
    """Stores 64 signed bytes, and returns the address after their groups. It may write up to eight bytes there."""
    signs = emit.ashr(values, _all(_BYTES, 7))
    used = emit.bitcast(emit.xor(emit.add(values, values), signs), _WORDS)
    for shift in (32, 16, 8):
        used = emit.or_(used, emit.lshr(used, _all(_WORDS, shift)))
    unused = emit.invoke("llvm.ctlz.v64i8", _BYTES, emit.bitcast(used, _BYTES), ir.IntType(1)(0))
    spare = emit.and_(emit.bitcast(unused, _WORDS), _all(_WORDS, 0xFF))
    widths = emit.sub(_all(_WORDS, 8), spare)
    _, biases = emit.masks_and_biases(widths)
    words = emit.bitcast(emit.add(values, biases), _WORDS)
    # Neighbours close up: first single values, then pairs, and then fours.
    for step, lower in enumerate((0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0x00000000FFFFFFFF)):
        kept = emit.and_(words, _all(_WORDS, lower))
        words = emit.or_(kept, emit.lshr(emit.xor(words, kept), emit.shl(spare, _all(_WORDS, step))))
    together = emit.bitcast(emit.pick(range(0, WIDTH, 8), emit.bitcast(widths, _BYTES)), _I64)
    emit.write(emit.trunc(emit.or_(together, emit.lshr(together, _I64(28))), _I32), widths_at)
    for group in range(_GROUPS):
        emit.write(emit.extract_element(words, _I32(group)), groups_at)
        groups_at = emit.add(groups_at, emit.and_(emit.lshr(together, _I64(8 * group)), _I64(0xFF)))
    return groups_at


def _unpack(emit: _Vectors, widths_at: Any, ends_at: Any, groups_at: Any) -> tuple[Any, Any]:
    """Returns 64 signed bytes, and the address after their groups. It may read up to eight bytes there.

    `widths_at` has a byte for each group, and `ends_at` the running sums of those bytes.
    """
    words, start = _WORDS(None), groups_at
    for group in range(_GROUPS):
        words = emit.insert_element(words, emit.read(_I64, start), _I32(group))
        start = emit.add(groups_at, emit.zext(emit.read(_I8, ends_at, group), _I64))
    widths = emit.zext(emit.read(ir.VectorType(_I8, _GROUPS), widths_at), _WORDS)
    spare = emit.sub(_all(_WORDS, 8), widths)
    # The upper four values move to their own half of the word, then the upper pairs, and then the single values.
    for step in (2, 1, 0):
        moved = emit.shl(words, emit.shl(spare, _all(_WORDS, step)))
        lanes = (lane + WIDTH * (lane >> step & 1) for lane in range(WIDTH))
        words = emit.bitcast(emit.pick(lanes, emit.bitcast(words, _BYTES), emit.bitcast(moved, _BYTES)), _WORDS)
    masks, biases = emit.masks_and_biases(widths)
    return emit.sub(emit.and_(emit.bitcast(words, _BYTES), masks), biases), start


@intrinsic(prefer_literal=True)
def _encode_lines(_context: Any, colours: Any, itemsize: Any, _is_first: Any, _columns: Any, _places: Any) -> Any:
    """Packs the lines of the channels that are coded together, and returns the address after their groups.

    `places` has the addresses of the lines, of the lines above them, of their widths and of their groups.
    """
    count, size = colours.literal_value, itemsize.literal_value
    kind = _line_type(size)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (is_first, columns, places) = _Vectors(builder), arguments[2:]
        lines_at, above_at, widths_at, groups_at = cgutils.unpack_tuple(builder, places)
        lines = [emit.read(kind, lines_at, colour * WIDTH * size) for colour in range(count)]
        with emit.if_then(is_first, likely=False):
            for colour, line in enumerate(lines):
                emit.write(emit.shifted(line, 1), above_at, colour * WIDTH * size)
        residuals = [emit.sub(line, emit.read(kind, above_at, n * WIDTH * size)) for n, line in enumerate(lines)]
        limit = emit.pick([0] * WIDTH, emit.insert_element(_BYTES(None), emit.trunc(columns, _I8), _I32(0)))
        is_inside = emit.icmp_signed("<", _BYTES(list(range(WIDTH))), limit)
        for colour, residual in enumerate(residuals):
            if count == 3 and colour != 1:
                residual = emit.sub(residual, residuals[1])
            planes = [emit.select(is_inside, residual, kind(None))]
            if size == 2:
                high = emit.lshr(emit.add(planes[0], _all(kind, 128)), _all(kind, 8))
                planes = [emit.trunc(plane, _BYTES) for plane in (planes[0], high)]
            for plane in planes:
                groups_at = _pack(emit, plane, widths_at, groups_at)
                widths_at = emit.add(widths_at, _I64(_WIDTHS_BYTES))
        return groups_at

    return types.int64(colours, itemsize, types.boolean, types.int64, types.UniTuple(types.int64, 4)), generate


@intrinsic(prefer_literal=True)
def _decode_lines(_context: Any, colours: Any, itemsize: Any, _is_first: Any, _places: Any) -> Any:
    """Replaces the lines of the channels that are coded together by the next, and returns the address after them.

    `places` has the addresses of the lines, and the three that `_unpack` takes.
    """
    count, size = colours.literal_value, itemsize.literal_value
    kind = _line_type(size)

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (is_first, places) = _Vectors(builder), arguments[2:]
        lines_at, widths_at, ends_at, groups_at = cgutils.unpack_tuple(builder, places)
        planes = []
        for offset in range(0, count * size * _GROUPS, _GROUPS):
            plane, groups_at = _unpack(
                emit, emit.add(widths_at, _I64(offset)), emit.add(ends_at, _I64(offset)), groups_at
            )
            planes.append(plane)
        if size == 2:
            planes = [
                emit.add(emit.sext(low, kind), emit.shl(emit.sext(high, kind), _all(kind, 8)))
                for low, high in zip(planes[::2], planes[1::2], strict=True)
            ]
        if count == 3:
            planes = [emit.add(planes[0], planes[1]), planes[1], emit.add(planes[2], planes[1])]
        with emit.if_else(is_first, likely=False) as (first_row, later_row):
            with first_row:
                for colour, line in enumerate(planes):
                    steps = (1 << power for power in range((WIDTH - 1).bit_length()))
                    sums = reduce(lambda sums, step: emit.add(sums, emit.shifted(sums, step)), steps, line)
                    emit.write(sums, lines_at, colour * WIDTH * size)
            with later_row:
                for colour, line in enumerate(planes):
                    offset = colour * WIDTH * size
                    emit.write(emit.add(line, emit.read(kind, lines_at, offset)), lines_at, offset)
        return groups_at

    return types.int64(colours, itemsize, types.boolean, types.UniTuple(types.int64, 4)), generate


@kernel()
def identity_of(role: np.ndarray, key: np.ndarray) -> int:
    """Returns the number that ties a checksum to one image: the 32-bit FNV-1a hash of its role and its key."""
    state = 0x811C9DC5
    for byte in role:
        state = (state ^ byte) * 0x01000193 & 0xFFFFFFFF
    for byte in key:
        state = (state ^ byte) * 0x01000193 & 0xFFFFFFFF
    return state


@kernel(inline="always")
def _tile_number(height: int, width: int, top: int, left: int) -> int:
    """Returns the number of the tile that holds a pixel."""
    band = top // (HEIGHT * BAND) * BAND
    return band * -(-width // WIDTH) + left // WIDTH * min(BAND, -(-height // HEIGHT) - band) + top // HEIGHT - band


@kernel(inline="always")
def _table_bytes(height: int, width: int) -> int:
    return 4 * (-(-height // HEIGHT) * -(-width // WIDTH) + 1)


def most_bytes(height: int, width: int, pixel: int) -> int:
    """Returns the room that an encoder needs. It packs a tile in full before it decides to store the plain values."""
    one_packed_tile = HEIGHT * pixel * (WIDTH + _WIDTHS_BYTES) + _CHECKSUM_BLOCK
    return 2 * _table_bytes.py_func(height, width) + height * width * pixel + one_packed_tile


@cache
def encoder(channels: int, itemsize: int) -> Callable[[int, int, int, int, int], int]:
    """Returns `encode(image, height, width, identity, out)`, which takes addresses and returns the length of `out`."""
    colours, pixel = _colours(channels), channels * itemsize
    row_size = WIDTH * pixel

    def encode(image: int, height: int, width: int, identity: int, out: int) -> int:
        scratch = np.zeros((5, row_size), np.uint8)
        lines = np.int64(scratch.ctypes.data)
        above, edge, spare = lines + row_size, lines + 2 * row_size, lines + 3 * row_size
        number, end = 0, _table_bytes(height, width)
        for band in range(0, height, HEIGHT * BAND):
            for left in range(0, width, WIDTH):
                for top in range(band, min(height, band + HEIGHT * BAND), HEIGHT):
                    rows, columns = min(HEIGHT, height - top), min(WIDTH, width - left)
                    corner, body = image + (top * width + left) * pixel, out + end + _CHECKSUM_BYTES
                    widths, groups = body, body + rows * pixel * _WIDTHS_BYTES
                    for row in range(rows):
                        source = corner + row * width * pixel
                        for offset in range(0, row_size, _CACHE_LINE):
                            _prefetch(source + HEIGHT * width * pixel + offset + _CACHE_LINE - 1)
                        if columns < WIDTH:
                            source = _copy(edge, source, columns * pixel)
                        _transpose_row(channels, itemsize, False, source, lines, spare)
                        for offset in range(0, row_size, colours * itemsize * WIDTH):
                            places = (lines + offset, above + offset, widths, groups)
                            groups = _encode_lines(colours, itemsize, row == 0, columns, places)
                            widths += colours * itemsize * _WIDTHS_BYTES
                        lines, above = above, lines
                    length = min(groups - body, rows * columns * pixel)
                    for row in range(rows if length == rows * columns * pixel else 0):
                        _copy(body + row * columns * pixel, corner + row * width * pixel, columns * pixel)
                    _set_uint32(out + end, _checksum(body, length, identity, number))
                    _set_uint32(out + 4 * number, end)
                    number, end = number + 1, end + _CHECKSUM_BYTES + length
        _set_uint32(out + 4 * number, end)
        # The last use of the array keeps it alive until here.
        scratch[0, 0] = 0
        return end

    # Each variant gets cache files of its own: processes that compile two variants into one index can mix them up.
    encode.__qualname__ = f"encode_{channels}_{itemsize}"
    return kernel()(encode)


@kernel()
def find_tables(crops: np.ndarray, cheap_bytes: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns the start in its shard and the length of what to read first for each crop, and a damaged crop or -1.

    That is the whole image if it is small, else its whole table if that is small, and else the entries that it needs.
    """
    starts, lengths = np.empty(len(crops), np.int64), np.empty(len(crops), np.int64)
    for i in range(len(crops)):
        crop = crops[i]
        start, end = 0, _table_bytes(crop.height, crop.width)
        if end > crop.length:
            return starts, lengths, i
        if crop.length <= cheap_bytes:
            end = crop.length
        elif end > cheap_bytes:
            start = 4 * _tile_number(crop.height, crop.width, crop.top, crop.left)
            end = 4 * (
                _tile_number(crop.height, crop.width, crop.top + crop.rows - 1, crop.left + crop.columns - 1) + 2
            )
        starts[i], lengths[i] = crop.offset + start, end - start
    return starts, lengths, -1


@kernel(inline="always")
def _canvas_size(crop: Any, channels: int) -> tuple[int, int]:
    """Returns the rows, and the bytes in a row, of the whole tiles under a crop down to its last row."""
    across = (crop.left % WIDTH + crop.columns - 1) // WIDTH + 1
    # With an odd number of cache lines in a row, a walk down a column uses all the sets of the cache.
    return crop.top % HEIGHT + crop.rows, across * WIDTH * channels * crop.itemsize | _CACHE_LINE


@kernel(inline="always")
def _tile_count(crop: Any) -> int:
    return ((crop.top % HEIGHT + crop.rows - 1) // HEIGHT + 1) * ((crop.left % WIDTH + crop.columns - 1) // WIDTH + 1)


@kernel()
def find_tiles(
    crops: np.ndarray, starts: np.ndarray, lengths: np.ndarray, addresses: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns the tiles under the crops, the runs of adjacent tiles that must be read, and a damaged crop or -1.

    It is given the ranges of `find_tables`, and their addresses. The runs are three rows: shards, starts and lengths.
    """
    total = 0
    for i in range(len(crops)):
        total += _tile_count(crops[i])
    tiles, runs = np.empty(total + _TILES_AHEAD, TILE), np.empty((3, total), np.int64)
    count = run_count = run_start = 0
    for i in range(len(crops)):
        crop, last_end = crops[i], -1
        image, bottom = addresses[i] - (starts[i] - crop.offset), crop.top + crop.rows
        for band in range(crop.top // (HEIGHT * BAND) * (HEIGHT * BAND), bottom, HEIGHT * BAND):
            for left in range(crop.left // WIDTH * WIDTH, crop.left + crop.columns, WIDTH):
                for top in range(max(band, crop.top // HEIGHT * HEIGHT), min(bottom, band + HEIGHT * BAND), HEIGHT):
                    number = _tile_number(crop.height, crop.width, top, left)
                    start, end = _uint32_at(image + 4 * number), _uint32_at(image + 4 * number + 4)
                    if not start + _CHECKSUM_BYTES < end <= crop.length:
                        return tiles, runs[:, :0], i
                    tile, count = tiles[count], count + 1
                    tile.length, tile.number, tile.top, tile.left = end - start - _CHECKSUM_BYTES, number, top, left
                    if lengths[i] == crop.length:
                        tile.run, tile.address = _NO_RUN, image + start
                        continue
                    if start != last_end:
                        runs[0, run_count], runs[1, run_count] = crop.shard, crop.offset + start
                        run_count, run_start = run_count + 1, start
                    runs[2, run_count - 1], last_end = end - run_start, end
                    tile.run, tile.address = run_count - 1, start - run_start
    # These are only prefetched.
    for spare in range(total, len(tiles)):
        tiles[spare].run, tiles[spare].address = _NO_RUN, 0
    return tiles, runs[:, :run_count], -1


@kernel()
def plan_jobs(
    crops: np.ndarray,
    channels: int,
    tiles: np.ndarray,
    run_addresses: np.ndarray,
    role: np.ndarray,
    key_text: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a job for each crop, where the crop's pixels will start in its canvas, and the size of that canvas."""
    for i in range(len(tiles)):
        if tiles[i].run != _NO_RUN:
            tiles[i].address += run_addresses[tiles[i].run]
    jobs, first = np.empty(len(crops), JOB), 0
    corners, canvas_bytes = np.empty(len(crops), np.int64), np.empty(len(crops), np.int64)
    for i in range(len(crops)):
        crop, job = crops[i], jobs[i]
        pixel, (rows, row_bytes) = channels * crop.itemsize, _canvas_size(crop, channels)
        job.tiles, job.count = np.int64(tiles.ctypes.data) + first * tiles.itemsize, _tile_count(crop)
        # A slice stays inside its array, whatever the index says.
        job.identity = identity_of(role, key_text[crop.key_start : crop.key_start + crop.key_length])
        job.height, job.width, job.bottom, job.row_bytes = crop.height, crop.width, crop.top + crop.rows, row_bytes
        job.origin = _scratch_bytes(pixel) - tiles[first].top * row_bytes - tiles[first].left * pixel
        corners[i] = job.origin + crop.top * row_bytes + crop.left * pixel
        # The last cache line is there for kernels that read a little beyond a crop.
        canvas_bytes[i] = _scratch_bytes(pixel) + rows * row_bytes + _CACHE_LINE
        first += job.count
    return jobs, corners, canvas_bytes


@kernel(inline="always")
def _scratch_bytes(pixel: int) -> int:
    """Returns the room that a decoder needs: for three rows, for two words for each line, and for a tile's body."""
    return pixel * (3 * WIDTH + 2 * HEIGHT * _GROUPS + HEIGHT * WIDTH) + _CHECKSUM_BLOCK


@cache
def decoder(channels: int, itemsize: int) -> int:
    """Returns the address of a C function. It takes a job and a canvas, and returns 1 if all its tiles were sound."""
    compiled = _decoder_kernel(channels, itemsize).get_compile_result(types.int64(types.int64, types.int64))
    return int(types.CompileResultWAP(compiled).address)


@cache
def _decoder_kernel(channels: int, itemsize: int) -> Any:
    colours, pixel = _colours(channels), channels * itemsize
    row_size, most_lines = WIDTH * pixel, HEIGHT * pixel
    # This much is prefetched for each row that is decoded. Few tiles take more than two thirds of their plain size.
    prefetched = (2 * pixel + 2) // 3 * _CACHE_LINE

    def decode(address: int, canvas: int) -> int:
        job = carray(_pointer(address), 1, JOB)[0]
        tiles = carray(_pointer(job.tiles), job.count + _TILES_AHEAD, TILE)
        lines, widths = canvas, canvas + 3 * row_size
        ends, body = widths + _GROUPS * most_lines, widths + 2 * _GROUPS * most_lines
        spread = carray(_pointer(widths), (2, most_lines), np.uint64)
        origin, row_bytes = canvas + job.origin, job.row_bytes
        for i in range(job.count):
            tile, ahead = tiles[i], tiles[i + _TILES_AHEAD].address
            rows, columns = min(HEIGHT, job.height - tile.top), min(WIDTH, job.width - tile.left)
            wanted_rows, to = min(rows, job.bottom - tile.top), origin + tile.top * row_bytes + tile.left * pixel
            if tile.length > rows * columns * pixel:
                return 0
            _copy(body, tile.address + _CHECKSUM_BYTES, tile.length)
            if _checksum(body, tile.length, job.identity, np.int64(tile.number)) != _uint32_at(tile.address):
                return 0
            if tile.length == rows * columns * pixel:
                for row in range(wanted_rows):
                    _copy(to + row * row_bytes, body + row * columns * pixel, columns * pixel)
                continue
            # Each word gets the eight widths of a line as bytes, and another word gets their running sums.
            length, too_wide = np.uint64(rows * pixel * _WIDTHS_BYTES), np.uint64(0)
            nibbles = carray(_pointer(body), most_lines, np.uint32)
            for line in range(rows * pixel):
                word = np.uint64(nibbles[line])
                word = (word | word << np.uint64(28)) & np.uint64(15 * _EACH_BYTE)
                spread[0, line], spread[1, line] = word, word * np.uint64(_EACH_BYTE)
                length += spread[1, line] >> np.uint64(56)
                too_wide |= word + np.uint64(7 * _EACH_BYTE)
            if np.int64(length) != tile.length or too_wide & np.uint64(16 * _EACH_BYTE):
                return 0
            groups, line_at = body + rows * pixel * _WIDTHS_BYTES, 0
            for row in range(wanted_rows):
                for offset in range(0, prefetched, _CACHE_LINE):
                    _prefetch(ahead + row * prefetched + offset)
                for offset in range(0, row_size, colours * itemsize * WIDTH):
                    places = (lines + offset, widths + line_at, ends + line_at, groups)
                    groups = _decode_lines(colours, itemsize, row == 0, places)
                    line_at += colours * itemsize * _GROUPS
                _transpose_row(channels, itemsize, True, lines, to + row * row_bytes, lines + row_size)
        return 1

    decode.__qualname__ = f"decode_{channels}_{itemsize}"
    return kernel()(decode)


@kernel()
def run_jobs(decoders: np.ndarray, jobs: np.ndarray, canvases: np.ndarray) -> int:
    """Decodes every crop. Returns the first damaged one, or -1."""
    for i in range(len(jobs)):
        if not _call_decoder(decoders[i], jobs[i], canvases[i]):
            return i
    return -1
