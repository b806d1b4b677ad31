"""Chooses where to train."""

from collections.abc import Iterable, Mapping

from depthlaw.compute.workers import LocalWorkers, Workers
from depthlaw.data.dataset import Dataset
from depthlaw.engines.choice import choose_engine, engine_name_for
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.errors import DepthlawError, require_extra
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.sweep import Placement
from depthlaw.support import machine

KEPT_ON_CPU = (
    "a model that cuda lacks trains on cpu, for the same bits on any machine. --engine torch would use the GPU"
)


def find_workers(
    where: Placement, datasets: Mapping[str, Dataset], recipes: Iterable[Recipe] = ()
) -> tuple[Workers, str | None]:
    """Returns workers that can train all the recipes, and says why a GPU goes unused, if one does."""
    names, scheduler = {engine_name_for(recipe, where.engine) for recipe in recipes}, where.scheduler
    engine_name = next(iter(names)) if len(names) == 1 else "cpu" if names == {"cpu", "torch"} else where.engine
    if scheduler:
        require_extra("cluster", "--scheduler", "distributed")
        from depthlaw.compute.cluster import ClusterWorkers

        return ClusterWorkers(scheduler, engine_name, datasets), None
    unused = KEPT_ON_CPU if where.engine == "auto" and "cpu" in names and gpu_count() else None
    # Choosing an engine takes a context on the first GPU, so this process chooses none when workers own the GPUs.
    if engine_name in ("auto", "cuda") and (gpus := gpu_count()) > 1:
        try:
            require_extra("cluster", f"using all {gpus}", "distributed")
            from depthlaw.compute.cluster import ClusterWorkers, visible_gpus

            return ClusterWorkers(visible_gpus(gpus), "auto" if "cpu" in names else "cuda", datasets), unused
        except DepthlawError as error:
            unused = str(error)
    engine, no_gpu = choose_engine(engine_name)
    return LocalWorkers(engine, where.jobs or machine.cores(), datasets, engine_name), no_gpu or unused
