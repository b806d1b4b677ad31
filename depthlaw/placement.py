"""Chooses where to train."""

from depthlaw import machine
from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Parts
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cuda import CudaEngine
from depthlaw.errors import DepthlawError, require_extra
from depthlaw.workers import LocalWorkers, Workers


def find_workers(
    engine_name: str, jobs: int | None, scheduler: str | None, dataset: Dataset, parts: Parts
) -> tuple[Workers, str | None]:
    """Also says why a GPU goes unused, if one does."""
    if scheduler:
        require_extra("cluster", "--scheduler", "distributed")
        from depthlaw.cluster import ClusterWorkers

        return ClusterWorkers(scheduler, engine_name, dataset, parts), None
    engine, unused = choose_engine(engine_name)
    gpus = engine.cupy.cuda.runtime.getDeviceCount() if isinstance(engine, CudaEngine) else 0
    if gpus > 1:
        try:
            require_extra("cluster", f"using all {gpus}", "distributed")
        except DepthlawError as error:
            unused = str(error)
        else:
            from depthlaw.cluster import ClusterWorkers, visible_gpus

            return ClusterWorkers(visible_gpus(gpus), "cuda", dataset, parts), None
    return LocalWorkers(engine, jobs or machine.cores(), dataset, parts), unused
