"""A folder of published results, read once: each scale's runs, the probes, the exports and the benchmarks."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nvfp4_rl.analysis.experiment import ExperimentResults, select
from nvfp4_rl.analysis.table import load_results
from nvfp4_rl.analysis.verdicts import Judgement, judge
from nvfp4_rl.runs.index import indexed_names
from nvfp4_rl.runs.publish import STUDY_SCALES
from nvfp4_rl.spec.errors import InputError, unknown

_NAMING_KEYS = ("name", "recipe")


@dataclass(frozen=True)
class Published:
    folder: Path

    @cached_property
    def experiments(self) -> dict[str, ExperimentResults]:
        """Each at the largest scale that has it."""
        scale_of = {name: scale for scale in STUDY_SCALES for name in indexed_names(self.folder / scale)}
        tables = {
            scale: load_results(self.folder / scale, [name for name in scale_of if scale_of[name] == scale])
            for scale in dict.fromkeys(scale_of.values())
        }
        return {name: select(tables[scale], name) for name, scale in scale_of.items()}

    @cached_property
    def judgements(self) -> dict[str, list[Judgement]]:
        return {name: judge(results) for name, results in self.experiments.items()}

    @cached_property
    def files(self) -> dict[str, Any]:
        """What the other measurements stored, by paths such as `probes/granite.json`."""
        paths = sorted(self.folder.glob("*/*.json"))
        return {path.relative_to(self.folder).as_posix(): json.loads(path.read_bytes()) for path in paths}

    def pick(self, file: str, path: str) -> Any:
        """`recipes/quads/error`: a part of the path is a key, or the name of a list's item."""
        value = self.files[file]
        for part in path.split("/"):
            if isinstance(value, list):
                value = {item[key]: item for item in value for key in _NAMING_KEYS if key in item}
            if part not in (value or {}):
                raise InputError(f"{file}: {unknown('name', part, value or {})}")
            value = value[part]
        return value
