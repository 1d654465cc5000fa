"""`metrics.xz`: the metrics of a run that has ended, in about a twentieth of the bytes of `metrics.jsonl`.

It is an xz stream of a line of JSON (the `Header`) and then nine planes, each with a byte for every metric and
row, metric by metric. The first plane is 1 where the row has the metric. Plane 1 + i is byte i of the values as
little-endian float64. Signs and exponents then stand together and compress, and bits that were rounded off cost
nothing, so one layout serves every precision.
"""

import json
import lzma
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from pydantic import NonNegativeInt

from nvfp4_rl.runs.files import FORMAT_VERSION, DamagedError, Stored, parse_stored, replacing

# Significant bits. 16 keep a value to 1 part in 65,536, and a count over a batch of 2^k samples exactly.
ROUNDED, LOSSLESS = 16, 53
_PLANES = 9
# Neighbouring bytes of a plane say nothing about each other, so the coder is given no context.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20, "lc": 0, "pb": 0}]


class Header(Stored):
    """record: the SHA-256 of the `record.json` that these metrics belong to. names: `step` is the first."""

    format_version: int = FORMAT_VERSION
    record: str
    bits: int
    rows: NonNegativeInt
    names: tuple[str, ...]


@dataclass(frozen=True)
class Packed:
    """present: a byte for each metric and row. values: a little-endian float64 for each, NaN where it is absent."""

    header: Header
    present: bytes
    values: bytes

    def rows(self) -> list[dict[str, float]]:
        names, count = self.header.names, self.header.rows
        values = struct.unpack(f"<{len(self.present)}d", self.values)
        return [
            dict(
                compress(zip(names, values[row::count], strict=True), self.present[row::count]),
                step=int(values[row]),
            )
            for row in range(count)
        ]


def write_packed(path: Path, rows: Sequence[Mapping[str, float]], bits: int, record: str) -> None:
    names = tuple(dict.fromkeys(["step", *(name for row in rows for name in row)]))
    header = Header(record=record, bits=bits, rows=len(rows), names=names)
    present = bytes(name in row for name in names for row in rows)
    values = [
        _rounded(row.get(name, math.nan), LOSSLESS if name == "step" else bits)
        for name in names
        for row in rows
    ]
    raw = struct.pack(f"<{len(values)}d", *values)
    parts = [json.dumps(header.model_dump()).encode(), b"\n", present, *(raw[i::8] for i in range(8))]
    with replacing(path) as scratch:
        scratch.write_bytes(lzma.compress(b"".join(parts), filters=_FILTERS))


def is_whole(path: Path) -> bool:
    """Whether the file ends as an xz stream does. That tells a copy that was cut short, without decoding it."""
    return path.read_bytes().endswith(b"YZ")


def read_packed(path: Path) -> Packed:
    try:
        line, _, planes = lzma.decompress(path.read_bytes()).partition(b"\n")
    except lzma.LZMAError as error:
        raise DamagedError(f"{path} is damaged: {error}") from None
    header = parse_stored(line, Header, path)
    size = header.rows * len(header.names)
    if len(planes) != _PLANES * size:
        raise DamagedError(f"{path} is damaged: it does not hold the {header.rows} rows that it declares")
    values = bytearray(8 * size)
    for i in range(8):
        values[i::8] = planes[(1 + i) * size : (2 + i) * size]
    steps = struct.unpack_from(f"<{header.rows}d", values) if header.names[:1] == ("step",) else [math.nan]
    if not all(map(math.isfinite, steps)):
        raise DamagedError(f"{path} is damaged: a row has no step")
    return Packed(header, planes[:size], bytes(values))


def _rounded(value: float, bits: int) -> float:
    """To the nearest. Zero, NaN and the infinities stay what they are, and nothing else becomes one."""
    mantissa, exponent = math.frexp(value)
    if not value or not math.isfinite(value) or exponent == 1024:
        return value
    return math.ldexp(round(mantissa * 2**bits), exponent - bits)
