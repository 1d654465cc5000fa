"""Stored files are written whole or not at all, and carry a format version."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, ValidationError

from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.value import Value

FORMAT_VERSION = 1


class Stored(Value):
    """Unknown keys are ignored, so that a later release can add an optional one and results still merge."""

    model_config = ConfigDict(extra="ignore")


class DamagedError(InputError):
    pass


Kind = TypeVar("Kind", bound=Stored)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` once the block has written it without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_stored(path: Path, value: Stored) -> None:
    write_text(path, value.model_dump_json(indent=1, by_alias=True) + "\n")


def read_stored(path: Path, kind: type[Kind]) -> Kind:
    try:
        return parse_stored(path.read_bytes(), kind, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parse_stored(text: bytes, kind: type[Kind], path: Path) -> Kind:
    """`path` is where the text came from, for the errors."""
    try:
        data = json.loads(text)
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade nvfp4-rl to read it")
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DamagedError(f"{path} is damaged: {error}") from None
