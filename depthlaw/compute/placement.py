"""Chooses where to train."""

from collections.abc import Mapping, Sequence

from depthlaw.compute.card_trial import engine_for_work
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import LocalWorkers, Workers
from depthlaw.data.dataset import Dataset
from depthlaw.engines.choice import engine_name_for
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.errors import DepthlawError, require_extra
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.sweep import Placement
from depthlaw.support import machine


def find_workers(
    where: Placement, datasets: Mapping[str, Dataset], recipes: Sequence[Recipe] = (), arms: Sequence[RunGroup] = ()
) -> tuple[Workers, str | None]:
    """Returns workers that can train all the recipes, and says why a GPU goes unused, if one does.

    `arms` are the runs that are known so far, by which `auto` chooses between one GPU and the CPU.
    """
    names, unused = {engine_name_for(recipe, where.engine) for recipe in recipes}, None
    engine_name = names.pop() if len(names) == 1 else where.engine
    if where.scheduler:
        require_extra("cluster", "--scheduler", "distributed")
        from depthlaw.compute.cluster import ClusterWorkers

        return ClusterWorkers(where.scheduler, engine_name, datasets), None
    # Choosing an engine takes a context on the first GPU, so this process chooses none when workers own the GPUs.
    if engine_name in ("auto", "cuda") and (gpus := gpu_count()) > 1:
        try:
            require_extra("cluster", f"using all {gpus}", "distributed")
            from depthlaw.compute.cluster import ClusterWorkers, visible_gpus

            return ClusterWorkers(visible_gpus(gpus), "cuda", datasets), None
        except DepthlawError as error:
            unused = str(error)
    jobs = where.jobs or machine.cores()
    engine, no_gpu = engine_for_work(engine_name, arms, jobs)
    return LocalWorkers(engine, jobs, datasets, engine_name), no_gpu or unused
