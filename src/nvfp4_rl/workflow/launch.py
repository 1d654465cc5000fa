"""What `run`, `figures` and `worker` do: check a request, start Snakemake on it, and say how it came out."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from nvfp4_rl.report import plan
from nvfp4_rl.runs.index import read_index
from nvfp4_rl.runs.matrix import Matrix
from nvfp4_rl.runs.process import FAILED, RUN_MODULE, quietly
from nvfp4_rl.runs.publish import needs_published, other_results, scales_in
from nvfp4_rl.runs.request import Request
from nvfp4_rl.spec.errors import InputError
from nvfp4_rl.spec.locations import PUBLISHED, SHIPPED, name_of, snakefile
from nvfp4_rl.workflow.jobs import train_matrix
from nvfp4_rl.workflow.preflight import check_cluster, check_inputs, check_with_verl
from nvfp4_rl.workflow.schedule import collect

_OWN_SNAKEFILE = Path("Snakefile")
_PROFILES = SHIPPED / "workflow" / "profiles"
_CONTROL = "nvidia-cuda-mps-control"
_PIPES = "CUDA_MPS_PIPE_DIRECTORY"
_USUAL_SERVICE = Path("/tmp/nvidia-mps/control")


def run(request: Request, dry_run: bool, extra: Sequence[str]) -> int:
    matrix = Matrix(request, online=not dry_run)
    notes = check_inputs(matrix)
    if dry_run:
        with quietly():
            for line in check_with_verl(matrix):
                print(line)
        plan.print_plan(matrix, notes, in_detail=True)
        return 0
    check_cluster(matrix)
    plan.print_plan(matrix, notes, in_detail=False)
    options = [*(_slurm_options() if request.slurm else ()), *extra]
    with sharing_gpu(matrix, matrix.workers) as environment:
        succeeded = _run_workflow(
            matrix.request.model_copy(update={"cores": matrix.slots}), options, environment
        )
    if succeeded:
        plan.print_outcome(request, list(matrix.experiments))
    return 0 if plan.print_unfinished(matrix) and succeeded else FAILED


def work(request: Request, workers: int) -> int:
    """The rules `train` and `index`, without Snakemake. A single worker is this process."""
    if workers < 1:
        raise InputError(f"--workers {workers}: expected at least 1")
    matrix = Matrix(request, online=True)
    check_cluster(matrix)
    plan.print_plan(matrix, check_inputs(matrix), in_detail=False)
    succeeded = True
    if workers == 1:
        train_matrix(matrix)
    else:
        succeeded = _start_workers(matrix, min(workers, len(matrix.pending())))
    for name in matrix.experiments:
        collect(matrix, name)
    return 0 if plan.print_unfinished(matrix) and succeeded else FAILED


def _start_workers(matrix: Matrix, count: int) -> bool:
    command = [*RUN_MODULE, train_matrix.__module__, "train", matrix.request.model_dump_json()]
    with sharing_gpu(matrix, count) as environment, ExitStack() as running:
        workers = [running.enter_context(subprocess.Popen(command, env=environment)) for _ in range(count)]
    return not any(worker.returncode for worker in workers)


def redraw(request: Request, against: str | None, extra: Sequence[str]) -> int:
    if request.style not in ("wide", "column"):  # ours need no check, and importing matplotlib takes a second
        from nvfp4_rl.report.style import load_style

        load_style(request.style)
    request = _or_published(request)
    indexes = read_index(request.folder, [name_of(name) for name in request.experiments])
    names = tuple(index.name for index in indexes)
    other = other_results(against, request.scale, names) if against else None
    request = request.model_copy(
        update={"experiments": names, "all": not request.experiments, "against": other}
    )
    if not _run_workflow(request, extra):
        return FAILED
    plan.print_outcome(request, names)
    return 0 if plan.print_damaged(request.folder, indexes) else FAILED


def _or_published(request: Request) -> Request:
    if not needs_published(request.results, request.scale):
        return request
    print(f"There are no results in {request.folder} yet, so these are the published ones.", flush=True)
    for name in scales_in(PUBLISHED):
        if name != request.scale:
            print(f"For those at the {name} scale, add --scale {name}.", flush=True)
    out = request.out or request.results / "from-published" / request.scale
    return request.model_copy(update={"results": PUBLISHED, "out": out})


def _slurm_options() -> list[str]:
    if not find_spec("snakemake_executor_plugin_slurm"):
        raise InputError("--slurm needs Snakemake's plugin: pip install snakemake-executor-plugin-slurm")
    return ["--profile", str(_PROFILES / "slurm")]


def _exclusive(request: Request) -> AbstractContextManager[object]:
    """Keep other commands out of the request's reports. Snakemake's lock outlives a killed process; this does not."""
    request.scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(request.scratch / "lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        print(f"Another command is working in {request.reports}; waiting for it.", flush=True)
        return lock.acquire()


def _run_workflow(request: Request, extra: Sequence[str], environment: dict[str, str] | None = None) -> bool:
    """Run ./Snakefile, or ours if there is none. `extra` goes to Snakemake. True if every job succeeded."""
    # SLURM's jobs read the request's file too, on other machines.
    with (
        _exclusive(request),
        tempfile.TemporaryDirectory(dir=request.scratch if request.slurm else None) as scratch,
    ):
        config = Path(scratch) / "request.json"
        silent = request.model_copy(update={"announce": False})
        config.write_text(silent.model_dump_json(exclude_defaults=True), encoding="utf-8")
        command = _command(request, config, extra)
        if extra:
            return _wait_for(command, None, environment)
        # The jobs speak for themselves. Snakemake's own account is kept for when one fails.
        with (log := request.scratch / "snakemake.log").open("wb") as file:
            if _wait_for(command, file, environment):
                return True
        _report_failure(log)
        return False


def _command(request: Request, config: Path, extra: Sequence[str]) -> list[str]:
    options = {
        "--configfile": config,
        "--snakefile": _OWN_SNAKEFILE if _OWN_SNAKEFILE.is_file() else snakefile(),
        "--workflow-profile": _PROFILES / "default",
        "--cores": request.cores,
    }
    # Modification times do not survive git or a copy, so a call that only draws redraws everything.
    flags = [] if request.train else ["--forceall"]
    pairs = [str(word) for pair in options.items() for word in pair]
    return [*RUN_MODULE, "snakemake", *flags, *pairs, *extra]


def _report_failure(log: Path) -> None:
    """Raise the bad input that a job has logged, or else show the log from its first error on."""
    text = log.read_text(errors="replace")
    if ours := re.findall(r"^error: .*", text, re.MULTILINE):
        raise InputError(ours[0].removeprefix("error: "))
    start = re.search(r"^.*(Error|Exception|Traceback)", text, re.MULTILINE)
    lines = text[start.start() if start else 0 :].splitlines()
    print(*lines[:60], f"The workflow failed. Its log: {log}", sep="\n", file=sys.stderr)


def _wait_for(command: list[str], errors: IO[bytes] | None, environment: dict[str, str] | None) -> bool:
    process = subprocess.Popen(command, stderr=errors, env=environment)
    try:
        # For the outcome. It takes as long as Snakemake takes to start.
        import_module("nvfp4_rl.report.console")
        return process.wait() == 0
    except KeyboardInterrupt:  # the terminal has interrupted Snakemake and its jobs too
        process.wait()
        raise


@contextmanager
def sharing_gpu(matrix: Matrix, workers: int) -> Iterator[dict[str, str] | None]:
    """The workers' environment; or None, for ours.

    Processes take turns on a GPU, unless they are clients of NVIDIA's Multi-Process Service. So several workers get
    a service of their own, which listens in a private folder. One that the user has started is left to serve them.
    """
    runs = [entry.run for entry in matrix.pending() if entry.run]
    crowded = min(workers, len(runs)) > 1 and not matrix.request.slurm
    on_one_gpu = all(run.device == "cuda" and run.settings.launcher == "process" for run in runs)
    if not (crowded and on_one_gpu) or _PIPES in os.environ or _USUAL_SERVICE.exists():
        yield None
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        own = os.environ | {_PIPES: folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        if not shutil.which(_CONTROL) or subprocess.run([_CONTROL, "-d"], env=own).returncode:
            print(f"Note: {_CONTROL} did not start, so the workers take turns on the GPU.", flush=True)
            yield None
            return
        try:
            # The service numbers the devices that it sees from 0, and its clients must go by those numbers.
            yield {name: value for name, value in own.items() if name != "CUDA_VISIBLE_DEVICES"}
        finally:
            subprocess.run([_CONTROL], env=own, input=b"quit\n")
