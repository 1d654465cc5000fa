"""Starts Snakemake on a request."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from nvfp4_rl.runs.request import Request
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.locations import SHIPPED

# -P keeps a user's `random.py` in the current folder from standing in for the library's.
RUN_MODULE = (sys.executable, "-P", "-m")
OWN_SNAKEFILE = Path("Snakefile")
_WORKFLOW = SHIPPED / "workflow"


def snakefile() -> str:
    """The path of our Snakefile, for your own to `include`."""
    return str(_WORKFLOW / "Snakefile")


def slurm_options() -> list[str]:
    if not find_spec("snakemake_executor_plugin_slurm"):
        raise InputError("--slurm needs Snakemake's plugin: pip install snakemake-executor-plugin-slurm")
    return ["--profile", str(_WORKFLOW / "profiles" / "slurm")]


@contextmanager
def exclusive(request: Request) -> Iterator[None]:
    """Keep other commands out of the request's reports. Snakemake's lock outlives a killed process; this does not."""
    request.scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(request.scratch / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Another command is working in {request.reports}; waiting for it.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def run_workflow(request: Request, extra: Sequence[str] = ()) -> bool:
    """Run ./Snakefile, or ours if there is none. `extra` goes to Snakemake. True if every job succeeded."""
    # SLURM's jobs read the request's file too, on other machines.
    with (
        exclusive(request),
        tempfile.TemporaryDirectory(dir=request.scratch if request.slurm else None) as scratch,
    ):
        config = Path(scratch) / "request.json"
        silent = request.model_copy(update={"announce": False})
        config.write_text(silent.model_dump_json(exclude_defaults=True), encoding="utf-8")
        command = _command(request, config, extra)
        return _run(command, None) if extra else _run_quietly(command, request.scratch / "snakemake.log")


def _command(request: Request, config: Path, extra: Sequence[str]) -> list[str]:
    options = {
        "--configfile": config,
        "--snakefile": OWN_SNAKEFILE if OWN_SNAKEFILE.is_file() else snakefile(),
        "--workflow-profile": _WORKFLOW / "profiles" / "default",
        "--cores": request.cores,
    }
    # Modification times do not survive git or a copy, so a call that only draws redraws everything.
    flags = [] if request.train else ["--forceall"]
    pairs = [str(word) for pair in options.items() for word in pair]
    return [*RUN_MODULE, "snakemake", *flags, *pairs, *extra]


def _run_quietly(command: list[str], log: Path) -> bool:
    """The jobs speak for themselves. Snakemake's own account is kept for when one fails."""
    with log.open("wb") as file:
        if _run(command, file):
            return True
    report_failure(log)
    return False


def report_failure(log: Path) -> None:
    """Raise the bad input that a job has logged, or else show the log from its first error on."""
    text = log.read_text(errors="replace")
    if ours := re.findall(r"^error: .*", text, re.MULTILINE):
        raise InputError(ours[0].removeprefix("error: "))
    start = re.search(r"^.*(Error|Exception|Traceback)", text, re.MULTILINE)
    lines = text[start.start() if start else 0 :].splitlines()
    print(*lines[:60], f"The workflow failed. Its log: {log}", sep="\n", file=sys.stderr)


def _run(command: list[str], errors: IO[bytes] | None) -> bool:
    process = subprocess.Popen(command, stderr=errors)
    try:
        return process.wait() == 0
    except KeyboardInterrupt:  # the terminal has interrupted Snakemake and its jobs too
        process.wait()
        raise
