"""What a run is asked to do. `tasks/` turns these values into prompts and graders.

In YAML a task is a name, a data file, `file.py:name`, or settings that are merged into the current task's.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from nvfp4_rl.spec.errors import InputError, unknown
from nvfp4_rl.spec.section import Place, Section
from nvfp4_rl.spec.sources import Code, File, locate
from nvfp4_rl.spec.value import Value

_DATA_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".txt", ".parquet", ".gz", ".xlsx", ".xls")


class Paths(Value):
    """Path finding in a fixed random directed graph with `edges` edges out of each node.

    relay: a response goes on from one path to the next, for as many tokens as it may have.
    legs: the targets that a response must visit in turn. It earns nothing unless it reaches them all.
    """

    nodes: Annotated[int, Field(ge=8, le=2048)] = 256
    edges: Annotated[int, Field(ge=2, le=7)] = 4
    graph_seed: Annotated[int, Field(ge=0)] = 0
    relay: bool = False
    legs: Annotated[int, Field(ge=1, le=64)] = 1

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.relay and self.legs > 1:
            raise ValueError("a relay has as many legs as fit, so it takes no `legs`")
        return self


class Hub(Value):
    """A split of a dataset on the Hugging Face hub."""

    name: str
    config: str | None = None
    split: str = "train"
    revision: str | None = None


class Questions(Value):
    """Questions with reference answers. Whatever is dropped is reported."""

    data: File | Hub | Code
    """[A file, a hub dataset or a function](data.md#the-task) that returns rows."""
    held_out: File | Hub | Code | None = None
    """The same. With none, questions are set aside from `data`."""
    question: str | None = None
    """The question's column, if it cannot be found by name. A dot reaches into a nested value (`meta.gold`)."""
    answer: str | None = None
    """The answer's column."""
    context: tuple[str, ...] | None = None
    """A column, or a list of them, to go before the question. `[]` is no context."""
    instruction: str = ""
    """Added, after a space, to each question that does not already end with it."""
    duplicates: Literal["drop", "keep", "error"] = "drop"
    """Or `keep` or `error`, for a row that repeats a question and its answer."""
    conflicts: Literal["drop", "keep", "error"] = "drop"
    """Or `keep` or `error`, for a question whose answers differ in value. `drop` removes all its rows."""
    too_long: Literal["drop", "error"] = "drop"
    """Or `error`, for a prompt above `max_prompt_tokens`."""
    calculations: bool = False
    """Ask the calculations that the solutions mark as `<<104-92=12>>`, and not the questions."""


TaskSpec = Paths | Questions

NAMED_TASKS: dict[str, TaskSpec] = {
    "paths": Paths(),
    "gsm8k": Questions(
        data=Hub(name="openai/gsm8k", config="main"),
        held_out=Hub(name="openai/gsm8k", config="main", split="test"),
        instruction='Let\'s think step by step and output the final answer after "####".',
    ),
    "gsm8k-steps": Questions(data=Hub(name="openai/gsm8k", config="main"), calculations=True),
    "dapo-math-17k": Questions(data=Hub(name="BytedTsinghua-SIA/DAPO-Math-17k")),
}


def parse_task(value: Any, place: Place, parent: TaskSpec) -> TaskSpec:
    if isinstance(value, str):
        if value.lower() in NAMED_TASKS:
            return NAMED_TASKS[value.lower()]
        if not any(mark in value for mark in ":/."):
            raise place.error(unknown("task", value, NAMED_TASKS) + ", a data file, or file.py:name")
        return Questions(data=_parse_source(value, place))

    section = Section.of(value, place, "a task's name or its settings").fields()
    if "from" in section:
        parent = parse_task(section.text("from"), section.at("from"), parent)
        del section["from"]
    if isinstance(parent, Paths) and "data" not in section:
        if any(key in Questions.model_fields for key in section):
            raise place.error("a task of questions needs `data`")
        return section.fields([*Paths.model_fields, "data"]).build(Paths, dict(parent))
    for key in ("data", "held_out"):
        if section.get(key) is not None:
            section[key] = _parse_source(section[key], section.at(key))
    if isinstance(section.get("context"), str):
        section["context"] = [section["context"]]
    inherited = dict(parent) if isinstance(parent, Questions) else {}
    if "data" in section:
        inherited["held_out"] = None  # the parent's held-out set belongs to the parent's data
    task = section.build(Questions, inherited)
    if task.calculations and (task.question or task.answer or task.context or task.instruction):
        raise place.error(
            "calculations have a fixed prompt, and take no question, answer, context or instruction"
        )
    return task


def with_data(task: TaskSpec, path: Path) -> Questions:
    """The task on a local file instead of its own data."""
    if isinstance(task, Paths):
        return Questions(data=File.at(path))
    return task.model_copy(update={"data": File.at(path), "held_out": None})


def task_text(task: TaskSpec) -> str:
    """The task as a caption names it."""
    if isinstance(task, Paths):
        kind = "a relay of paths" if task.relay else "path finding"
        return f"{f'tours of {task.legs} legs' if task.legs > 1 else kind} on {task.nodes} nodes"
    if isinstance(task.data, File):
        data = task.data.path.name
    else:
        data = task.data.name if isinstance(task.data, Hub) else str(task.data)
    return f"gsm8k-steps from {data}" if task.calculations else data


def _parse_source(value: Any, place: Place) -> File | Hub | Code:
    if not isinstance(value, str):
        return Section.of(value, place, "a file, a hub dataset or file.py:name").build(Hub)
    path = locate(value, place.file.parent)
    with place.blame():
        if path.is_file():
            return File.at(path)
        if ":" in value:
            return Code.find(value, place.file.parent)
        if (
            value.count("/") == 1
            and not value.startswith((".", "/"))
            and path.suffix.lower() not in _DATA_SUFFIXES
        ):
            return Hub(name=value)
        raise InputError(f"{path}: no such file")
