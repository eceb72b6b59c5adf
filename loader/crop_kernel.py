"""The batch kernel: crops, orients, scales, casts and lays out a whole batch in one pass, without the GIL.

Its speed has three causes. The next crop is prefetched while this one is written. Results are streamed past the cache,
which also leaves the cache to the trainer. And 16 pixels are converted at a time, in LLVM's portable vectors.
Tiles are decoded just before their sample is written, so that their pixels never leave the cache.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.native_calls import address_of, caller, keep_alive

COLUMNS = 7
ADDRESS, ROW_BYTES, ITEMSIZE, FLIPS, DECODER, JOB, CANVAS_BYTES = range(COLUMNS)
"""The columns of a table of crops. A crop starts at ADDRESS, and its values have ITEMSIZE bytes: 4 means float32.

A crop that has CANVAS_BYTES is pending: it has yet to be decoded, as `PendingDecoding` describes.
"""
HFLIP, VFLIP, TRANSPOSE, BGR = 1, 2, 4, 8
"""The bits of FLIPS, applied in this order. BGR swaps red and blue."""
LANES = 16

_CACHE_LINE = 64
_SCRATCH_BYTES = 6144
"""This stays in the first-level cache."""
_TABLE_ROW_BYTES = 8 * COLUMNS
_MOST_BLENDED_PARTS = 32
"""The time to compile a blend grows faster than its parts. More of them are converted one by one, in a loop."""
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_copy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
_SOURCE_TYPES = {1: _I8, 2: _I16, 4: ir.FloatType()}
_SIGNATURE = types.boolean(types.int64, types.int64, types.int64, types.int64[:, ::1], types.float32[:, :, ::1])
call_crop_kernel = caller(_SIGNATURE)
OUTPUT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "uint8": 1, "uint16": 2}


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    channels: int
    itemsize: int
    dtype: str
    planar: bool
    copies: bool
    """The values stay as they are."""
    streams: bool
    """The result will not be read soon."""
    parts: int
    """How many consecutive crops are stacked on the channels of a sample. They differ only in their addresses."""
    bgr: bool = False
    """It writes only the crops that have the bit BGR, and otherwise only those that lack it."""


def _at(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _each(kind: Any, value: float) -> Any:
    return ir.VectorType(kind, LANES)([value] * LANES)


@intrinsic
def _prefetch(_context: Any, _address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for_reading, into_second_level, as_data = _I32(0), _I32(2), _I32(1)
        pointer = _at(builder, arguments[0], _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_second_level, as_data)

    return types.void(types.int64), generate


@intrinsic
def _decode(_context: Any, _decoder: Any, _job: Any, _canvas: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.call(_at(builder, arguments[0], ir.FunctionType(_I64, [_I64, _I64])), arguments[1:])

    return types.int64(*[types.int64] * 3), generate


@kernel()
def room_for_canvases(crops: np.ndarray, at_once: int) -> np.ndarray:
    """Returns memory in which any `at_once` of the crops can be decoded. Keep it alive while they are used."""
    largest = 0
    for crop in range(len(crops)):
        largest = max(largest, crops[crop, CANVAS_BYTES])
    return np.empty(at_once * largest + _CACHE_LINE, np.uint8)


@kernel()
def decode_pending(crops: np.ndarray, room: np.ndarray, decoded: np.ndarray) -> bool:
    """Copies the first rows of a table to `decoded`, and decodes the pending ones. Says whether they were sound."""
    canvas = (np.int64(room.ctypes.data) | _CACHE_LINE - 1) + 1
    for crop in range(len(decoded)):
        for column in range(COLUMNS):
            decoded[crop, column] = crops[crop, column]
        size = crops[crop, CANVAS_BYTES]
        if size:
            if not _decode(crops[crop, DECODER], crops[crop, JOB], canvas):
                return False
            decoded[crop, ADDRESS], decoded[crop, CANVAS_BYTES] = canvas + crops[crop, ADDRESS], 0
            canvas += size
    return True


@intrinsic
def _finish_streaming(_context: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def _stream_line(_context: Any, _to: Any, _source: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, source = (_at(builder, address, _FLOATS) for address in arguments)
        _past_the_cache(builder, builder.store(builder.load(source, align=1), to, align=_CACHE_LINE))

    return types.void(types.int64, types.int64), generate


def _past_the_cache(builder: Any, store: Any) -> None:
    store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


@kernel()
def _copy_rows(to: int, source: int, size: int, streams: bool) -> None:
    """Streams the whole cache lines, unless they are too few to pay."""
    head = -to % _CACHE_LINE if streams and size >= 8 * _CACHE_LINE else size
    end = size - (size - head) % _CACHE_LINE
    _copy(to, source, head)
    for offset in range(head, end, _CACHE_LINE):
        _stream_line(to + offset, source + offset)
    if end < size:
        _copy(to + end, source + end, size - end)


def _scaled(builder: Any, values: Any, factors: Any) -> Any:
    if values.type != _FLOATS:
        values = builder.uitofp(values, _FLOATS)
    pointers = (_at(builder, builder.add(factors, _I64(4 * LANES * row)), _FLOATS) for row in range(3))
    gain, gain_error, bias = (builder.load(pointer, align=4) for pointer in pointers)
    # With the gain in two parts the product equals a true division, such as x / 255, at the cost of a multiplication.
    return builder.fadd(
        _call(builder, "llvm.fma.v16f32", _FLOATS, values, gain, builder.fmul(values, gain_error)), bias
    )


def _has_half_floats(context: Any) -> bool:
    """Whether the processor that is compiled for can round to float16."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= set(features.split(","))


def _half_float_bits(builder: Any, values: Any) -> Any:
    """Rounds to the nearest float16, ties to even. Left to itself, LLVM would call a routine that Numba lacks."""
    words, word = ir.VectorType(_I32, LANES), partial(_each, _I32)
    bits = builder.bitcast(values, words)
    size = builder.and_(bits, word(0x7FFFFFFF))
    # A normal number has 13 bits fewer in its fraction, and a bias of 15 in place of 127.
    to_even = builder.add(builder.and_(builder.lshr(size, word(13)), word(1)), word(0xFFF))
    half = builder.lshr(builder.add(builder.sub(size, word(127 - 15 << 23)), to_even), word(13))
    # The last bit of 0.5 is worth the smallest float16, so adding 0.5 rounds a subnormal number.
    shifted = builder.fadd(builder.bitcast(size, _FLOATS), _each(ir.FloatType(), 0.5))
    subnormal = builder.and_(builder.bitcast(shifted, words), word(0xFFFF))
    for test, limit, special in (
        ("<", 127 - 14 << 23, subnormal),
        (">=", 127 + 16 << 23, word(0x7C00)),  # Infinity.
        (">", 255 << 23, word(0x7E00)),  # Not a number.
    ):
        half = builder.select(builder.icmp_signed(test, size, word(limit)), special, half)
    sign = builder.and_(builder.lshr(bits, word(16)), word(0x8000))
    return builder.trunc(builder.or_(half, sign), ir.VectorType(_I16, LANES))


def _cast(context: Any, builder: Any, values: Any, dtype: str) -> Any:
    words = ir.VectorType(_I32, LANES)
    if dtype == "float32":
        return values
    if dtype == "float16":
        if not _has_half_floats(context):
            return _half_float_bits(builder, values)
        return builder.fptrunc(values, ir.VectorType(ir.HalfType(), LANES))
    if dtype == "bfloat16":
        bits = builder.bitcast(values, words)
        to_even = builder.add(builder.and_(builder.lshr(bits, _each(_I32, 16)), _each(_I32, 1)), _each(_I32, 0x7FFF))
        return builder.trunc(builder.lshr(builder.add(bits, to_even), _each(_I32, 16)), ir.VectorType(_I16, LANES))
    bits = 8 * OUTPUT_BYTES[dtype]
    for test, limit in ((">", _each(ir.FloatType(), 0)), ("<", _each(ir.FloatType(), 2**bits - 1))):
        values = builder.select(builder.fcmp_ordered(test, values, limit), values, limit)
    rounded = builder.fptosi(_call(builder, "llvm.rint.v16f32", _FLOATS, values), words)
    return builder.trunc(rounded, ir.VectorType(ir.IntType(bits), LANES))


def _load_pixels(
    builder: Any, variant: Variant, walk: str, source: Any, across: Any, last: Any
) -> tuple[Any, list[int]]:
    """Returns 16 pixels as one vector, and where each of their values lies in it."""
    kind, channels, pixel = _SOURCE_TYPES[variant.itemsize], variant.channels, variant.channels * variant.itemsize
    # A stored input may hold several RGB images.
    stored = [channel + 2 - 2 * (channel % 3) if variant.bgr else channel for channel in range(channels)]
    if walk in ("forward", "backward"):
        order = range(LANES) if walk == "forward" else range(LANES)[::-1]
        start = builder.sub(source, _I64(order[0] * pixel))
        pixels = builder.load(_at(builder, start, ir.VectorType(kind, LANES * channels)), align=1)
        return pixels, [number * channels + channel for number in order for channel in stored]
    # Whole words are twice as fast to gather as exact pixels.
    words, word = (1, ir.IntType(8 * pixel)) if pixel <= 2 else (-(-pixel // 4), _I32)
    gathered = ir.VectorType(word, LANES * words)(None)
    for number in range(LANES):
        steps = _I64(number) if walk == "gather" else _call(builder, "llvm.smin.i64", _I64, _I64(number), last)
        address = builder.add(source, builder.mul(across, steps))
        for part in range(words):
            value = builder.load(_at(builder, builder.add(address, _I64(4 * part)), word), align=1)
            gathered = builder.insert_element(gathered, value, _I32(number * words + part))
    padded = words * word.width // 8 // variant.itemsize
    pixels = builder.bitcast(gathered, ir.VectorType(kind, LANES * padded))
    return pixels, [number * padded + channel for number in range(LANES) for channel in stored]


def _pick(builder: Any, loaded: list[tuple[Any, list[int]]], wanted: range, channels: int) -> Any:
    """One vector of the values with these numbers, counted through pixels that stack all the loaded parts."""
    lanes = ir.VectorType(_I32, LANES)
    width = channels * len(loaded)
    parts = [number % width // channels for number in wanted]
    picked = None
    for part in sorted(set(parts)):
        pixels, places = loaded[part]
        own = builder.shuffle_vector(
            pixels, pixels, lanes([places[n // width * channels + n % channels] for n in wanted])
        )
        blend = lanes([lane + LANES * (parts[lane] == part) for lane in range(LANES)])
        picked = own if picked is None else builder.shuffle_vector(picked, own, blend)
    return picked


def _converted(context: Any, builder: Any, variant: Variant, walk: str, place: list[Any], factors: Any) -> list[Any]:
    """Returns 16 pixels that blend all the parts, as one vector per channel. `place` is the `source` of `_convert`."""
    source, across, last, table = place
    rows = (builder.add(table, _I64(_TABLE_ROW_BYTES * part)) for part in range(variant.parts))
    starts = [builder.add(source, builder.load(_at(builder, row, _I64))) for row in rows]
    loaded = [_load_pixels(builder, variant, walk, start, across, last) for start in starts]
    width, vectors = variant.channels * variant.parts, []
    for number in range(width):
        wanted = range(number, LANES * width, width) if variant.planar else range(LANES * number, LANES * (number + 1))
        values = _pick(builder, loaded, wanted, variant.channels)
        if not variant.copies:
            own_factors = builder.add(factors, _I64(number * 3 * 4 * LANES))
            values = _cast(context, builder, _scaled(builder, values, own_factors), variant.dtype)
        vectors.append(values)
    return vectors


def _store_apart(builder: Any, vectors: list[Any], to: Any, step: int) -> None:
    """Stores the 16 pixels that these vectors hold, `step` bytes apart."""
    channels = len(vectors)
    for pixel in range(LANES):
        values = ir.VectorType(vectors[0].type.element, channels)(None)
        for channel in range(channels):
            vector, lane = divmod(pixel * channels + channel, LANES)
            values = builder.insert_element(values, builder.extract_element(vectors[vector], _I32(lane)), _I32(channel))
        builder.store(values, _at(builder, builder.add(to, _I64(pixel * step)), values.type), align=1)


@intrinsic(prefer_literal=True)
def _convert(_context: Any, name: Any, walk: Any, aligned: Any, _out: Any, _source: Any, _factors: Any) -> Any:
    """Converts 16 pixels into one vector per channel.

    `out` is an address and the step between the vectors. `source` is an offset in a crop, the step between the pixels,
    the number of the last one, which only the walk "narrow" heeds, and the address of the crop's row in the table.
    """
    variant, how = _VARIANTS[name.literal_value], walk.literal_value
    streams, out_bytes = variant.streams and aligned.literal_value, OUTPUT_BYTES[variant.dtype]

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        (to, step), place = (cgutils.unpack_tuple(builder, each) for each in arguments[3:5])
        if variant.parts > _MOST_BLENDED_PARTS:
            pixel = variant.channels * out_bytes
            with cgutils.for_range(builder, _I64(variant.parts)) as loop:
                row = builder.add(place[3], builder.mul(loop.index, _I64(_TABLE_ROW_BYTES)))
                vectors = _converted(context, builder, variant._replace(parts=1), how, [*place[:3], row], arguments[5])
                own = builder.add(to, builder.mul(loop.index, _I64(pixel)))
                _store_apart(builder, vectors, own, pixel * variant.parts)
            return
        for number, values in enumerate(_converted(context, builder, variant, how, place, arguments[5])):
            pointer = _at(builder, builder.add(to, builder.mul(step, _I64(number))), values.type)
            store = builder.store(values, pointer, align=LANES * out_bytes if streams else 1)
            if streams:
                _past_the_cache(builder, store)

    return types.void(
        name, walk, aligned, types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 4), types.int64
    ), generate


_VARIANTS: dict[str, Variant] = {}


@cache
def crop_kernel(variant: Variant) -> int:
    """Returns the address of `fill(out, height, width, crops, factors)`, which says if the pending crops were sound.

    It writes the batch at the 64-byte aligned address `out`, but for the crops that are another variant's.
    `factors` is float32 (channels, 3, LANES): gain, the gain's rounding error, and bias, for each vector.
    It trusts every address, and may read three bytes beyond a crop.
    """
    name = "_".join(map(str, variant))
    _VARIANTS[name] = variant
    itemsize, planar, parts = variant.itemsize, variant.planar, variant.parts
    channels, pixel = variant.channels * parts, variant.channels * itemsize
    out_bytes = OUTPUT_BYTES[variant.dtype]
    out_pixel = out_bytes if planar else out_bytes * channels
    planes, streams, bgr = channels if planar else 1, variant.streams, BGR * variant.bgr
    is_in_order = not planar and parts <= _MOST_BLENDED_PARTS

    def fill(out: int, height: int, width: int, crops: np.ndarray, factors: np.ndarray) -> bool:
        scaling = np.int64(factors.ctypes.data)
        # Streaming is fast only for whole cache lines, one after another. So rows that are not aligned, or that are
        # not written in order, are put together in scratch memory, a few at a time.
        row_bytes, is_direct = width * out_pixel, is_in_order and width % LANES == 0
        rows_at_once = max(1, _SCRATCH_BYTES // (row_bytes * planes))
        plane_bytes = (rows_at_once * row_bytes + LANES * out_pixel) | _CACHE_LINE
        scratch = np.empty(plane_bytes * planes, np.uint8)
        room, own = room_for_canvases(crops, np.int64(parts)), np.empty((parts, COLUMNS), np.int64)
        for sample in range(len(crops) // parts):
            first = sample * parts
            if crops[first, ITEMSIZE] != itemsize or crops[first, FLIPS] & BGR != bgr:
                continue
            if not decode_pending(crops[first:], room, own):
                _finish_streaming()
                return False
            start, down, across, flips = 0, own[0, ROW_BYTES], pixel, own[0, FLIPS]
            rows, columns = (width, height) if flips & TRANSPOSE else (height, width)
            for part in range(parts if sample == 0 and flips else 0):
                for row in range(rows):
                    for offset in range(0, columns * pixel, _CACHE_LINE):
                        _prefetch(own[part, ADDRESS] + row * down + offset)
            if flips & HFLIP:
                start, across = start + (columns - 1) * across, -across
            if flips & VFLIP:
                start, down = start + (rows - 1) * down, -down
            if flips & TRANSPOSE:
                down, across = across, down
            following, table = min(first + parts, len(crops) - parts), np.int64(own.ctypes.data)
            # A pending crop has no address yet, and its decoder prefetches for itself.
            ahead = own if crops[following, CANVAS_BYTES] else crops[following:]
            ahead_step = ahead[0, ROW_BYTES]
            waiting = 0
            for row in range(height):
                out_row = out + (sample * planes * height + row) * row_bytes
                line = np.int64(scratch.ctypes.data) + waiting * row_bytes
                for part in range(parts):
                    _prefetch(ahead[part, ADDRESS] + row * ahead_step + width * pixel - 1)
                for column in range(0, width, LANES):
                    for part in range(parts):
                        for offset in range(0, LANES * pixel, _CACHE_LINE):
                            _prefetch(ahead[part, ADDRESS] + row * ahead_step + column * pixel + offset)
                    at = max(min(column, width - LANES), 0)
                    source = (start + row * down + at * across, across, width - 1, table)
                    if is_direct:
                        to: tuple[Any, int] = (out_row + at * out_pixel, LANES * out_bytes)
                        if across == pixel:
                            _convert(name, "forward", True, to, source, scaling)
                        elif across == -pixel:
                            _convert(name, "backward", True, to, source, scaling)
                        else:
                            _convert(name, "gather", True, to, source, scaling)
                        continue
                    # The last block of a row overlaps the one before it.
                    to = (line + at * out_pixel, plane_bytes if planar else LANES * out_bytes)
                    if width < LANES:
                        _convert(name, "narrow", False, to, source, scaling)
                    elif across == pixel:
                        _convert(name, "forward", False, to, source, scaling)
                    elif not is_in_order and across == -pixel:
                        _convert(name, "backward", False, to, source, scaling)
                    else:
                        _convert(name, "gather", False, to, source, scaling)
                waiting += not is_direct
                if waiting == rows_at_once or (waiting and row == height - 1):
                    for plane in range(planes):
                        place = out_row + (plane * height + 1 - waiting) * row_bytes
                        rows_start = np.int64(scratch.ctypes.data) + plane * plane_bytes
                        _copy_rows(place, rows_start, waiting * row_bytes, streams)
                    waiting = 0
        _finish_streaming()
        keep_alive((room, own))
        return True

    # Each variant gets cache files of its own: processes that compile two variants into one index can mix them up.
    fill.__qualname__ = f"fill_{name}"
    return address_of(kernel()(fill), _SIGNATURE)


@kernel()
def run_crop_kernels(calls: tuple[Any, ...]) -> bool:
    """Each call is the address of a kernel and its arguments. One trip from Python releases the GIL only once."""
    for call in calls:  # noqa: SIM110
        if not call_crop_kernel(call[0], call[1:]):
            return False
    return True
