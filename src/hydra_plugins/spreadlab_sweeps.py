"""spreadlab's launchers and sweeper. Hydra accepts plugins only from this namespace.

Every Hydra program in the environment imports this file, so it imports nothing slow.
"""

import itertools
import json
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra._internal.core_plugins import basic_sweeper
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, configure_log
from hydra.plugins import launcher, sweeper
from hydra_plugins.hydra_submitit_launcher import submitit_launcher  # type: ignore[import-untyped]
from omegaconf import DictConfig

from spreadlab.errors import InputError, SpreadlabError

log = logging.getLogger("spreadlab.sweeps")

MAX_JOBS = 100_000
MAX_ARRAY_SIZE = 1000  # SLURM's MaxArraySize is 1,001 unless a cluster raises it


class LocalLauncher(launcher.Launcher):
    """`hydra/launcher=local`: runs a sweep's jobs in parallel processes on this machine."""

    def __init__(self, jobs: int | str, gpus_per_job: int):
        self.jobs = jobs
        self.gpus_per_job = gpus_per_job

    def setup(self, *, config: DictConfig, **_: Any) -> None:
        self.hydra = config.hydra

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        from spreadlab.training import local_jobs as local

        configure_log(self.hydra.hydra_logging, self.hydra.verbose)
        sources = [
            s.path for s in self.hydra.runtime.config_sources if s.provider == "command-line"
        ]
        search = [f"--config-dir={path}" for path in sources]
        if self.hydra.searchpath:
            search.append(f"hydra.searchpath={json.dumps(list(self.hydra.searchpath))}")
        folder = Path(self.hydra.sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)
        labels = _labels(job_overrides)
        jobs = [
            local.Job(label, [*search, *overrides], folder / f"{initial_job_idx + index}.log")
            for index, (label, overrides) in enumerate(zip(labels, job_overrides, strict=True))
        ]
        slots = local.share_out(len(jobs), self.jobs, self.gpus_per_job)
        log.info("Running %d jobs, %d at once. Their output: %s", len(jobs), len(slots), folder)
        return [
            JobReturn(status=JobStatus.FAILED, _return_value=SpreadlabError(failure))
            if failure
            else JobReturn(status=JobStatus.COMPLETED, _return_value=_optimized_value(overrides))
            for failure, overrides in zip(local.run_jobs(jobs, slots), job_overrides, strict=True)
        ]


class SlurmLauncher(submitit_launcher.SlurmLauncher):
    """`hydra/launcher=slurm`: submitit's launcher, but a job with no result fails only itself."""

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from submitit import Job, SlurmJob
        from submitit.core.utils import FailedJobError, UncompletedJobError

        def results_or_failure(job: Job) -> list[JobReturn]:
            try:
                return Job.results(job)
            except (FailedJobError, UncompletedJobError):
                failure = SpreadlabError(
                    f"SLURM's job {job.job_id} ended without a result, in the state {job.state}. "
                    f"See {job.paths.stdout}."
                )
                return [JobReturn(status=JobStatus.FAILED, _return_value=failure)]

        # The base class submits the jobs and waits for them in one call, with no hook in between.
        results: list[JobReturn] = []
        with patch.object(SlurmJob, "results", results_or_failure):
            for start in range(0, len(job_overrides), MAX_ARRAY_SIZE):
                array = job_overrides[start : start + MAX_ARRAY_SIZE]
                results += super().launch(array, initial_job_idx + start)
        return results


class ListingSweeper(basic_sweeper.BasicSweeper):
    """Hydra's grid sweeper, but it reports every job that failed and not only the first.

    `jobs_file` is for a sweep that is not a grid. It holds a JSON list of jobs, each a list of
    overrides. The command line's grid is run for each of them.
    """

    def __init__(self, jobs_file: str | None = None, **options: Any):
        super().__init__(**options)
        self._listed = json.loads(Path(jobs_file).read_bytes()) if jobs_file else [[]]

    def split_arguments(  # type: ignore[override]
        self, overrides: list[Any], max_batch_size: int | None
    ) -> list[list[list[str]]]:
        sweeps = [o.sweep_string_iterator() for o in overrides if o.is_discrete_sweep()]
        counts = [len(list(itertools.islice(values, MAX_JOBS + 1))) for values in sweeps]
        if math.prod(counts) * len(self._listed) > MAX_JOBS:
            raise InputError(f"A sweep has at most {MAX_JOBS:,} jobs. Give fewer values.")
        (grid,) = super().split_arguments(overrides, None)
        jobs = [[*listed, *point] for listed in self._listed for point in grid]
        return list(self.split_overrides_to_chunks(jobs, max_batch_size))

    def setup(self, **context: Any) -> None:
        super().setup(**context)
        self.launcher = self._jobs = _FailureList(self.launcher, hide=True)  # type: ignore[assignment]

    def sweep(self, arguments: list[str]) -> Any:
        results = super().sweep(arguments)
        if self._jobs.failures:
            raise SpreadlabError(str(self._jobs))
        return results


class OptunaSweeper(sweeper.Sweeper):
    """Hydra's Optuna sweeper, but a trial that fails is listed at the end and stops no other."""

    def __init__(self, **options: Any):
        from hydra_plugins.hydra_optuna_sweeper._impl import OptunaSweeperImpl

        self._search: Any = OptunaSweeperImpl(**options)

    def setup(self, **context: Any) -> None:
        self._search.setup(**context)
        self._search.launcher = self._jobs = _FailureList(self._search.launcher, hide=False)

    def sweep(self, arguments: list[str]) -> None:
        logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.INFO)
        try:
            # A grid's last trial calls this, which raises outside `Study.optimize`.
            with patch("optuna.Study.stop"):
                self._search.sweep(arguments)
        except ValueError:
            if not 0 < self._jobs.launched == len(self._jobs.failures):
                raise
            raise SpreadlabError(str(self._jobs)) from None  # no trial is the best
        if self._jobs.failures:
            log.warning("%s", self._jobs)


def adapt_optuna() -> None:
    """Make `hydra/sweeper=optuna` choose `OptunaSweeper` in this process, if it is installed."""
    Plugins.instance()  # it stores the plugin's own config, which must not come later
    with suppress(ImportError):
        from hydra_plugins.hydra_optuna_sweeper.config import OptunaSweeperConf

        settings = OptunaSweeperConf(
            _target_=f"{__name__}.OptunaSweeper",
            direction="${direction:${optimized_metric},minimize,maximize}",
            max_failure_rate=1.0,
        )
        ConfigStore.instance().store("optuna", settings, group="hydra/sweeper")


class _FailureList:
    """Stands in for a sweeper's launcher, and lists the jobs that fail. It can `hide` them too."""

    def __init__(self, launcher: Any, hide: bool):
        self._launcher, self._hide = launcher, hide
        self.launched = 0
        self.failures: list[str] = []

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        results = self._launcher.launch(job_overrides, initial_job_idx=initial_job_idx)
        self.launched += len(results)
        self.failures += [
            f"  {label}: {result._return_value}"
            for label, result in zip(_labels(job_overrides), results, strict=True)
            if result.status != JobStatus.COMPLETED
        ]
        return [r for r in results if r.status == JobStatus.COMPLETED or not self._hide]

    def __str__(self) -> str:
        return "\n".join([f"{len(self.failures)} of {self.launched} jobs failed:", *self.failures])


def _optimized_value(overrides: Sequence[str]) -> float | None:
    """Read the `optimized_metric` of a job that has finished in another process."""
    from spreadlab.runs.config import compose

    cfg = compose(overrides)
    if not cfg.optimized_metric:
        return None
    from spreadlab.runs.record import RECORD, read_record
    from spreadlab.runs.train import FinishedRun, plan_job

    folder = plan_job(cfg).folder
    return FinishedRun(folder, read_record(folder / RECORD)).metric(cfg.optimized_metric)


def _labels(job_overrides: Sequence[Sequence[str]]) -> list[str]:
    """Label each job with the arguments in which it differs from the others."""
    common = set(job_overrides[0]).intersection(*job_overrides)
    return [" ".join([word for word in job if word not in common] or job) for job in job_overrides]
