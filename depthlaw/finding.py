"""Carries out a `find` from its search to its model files, for the command line and for Python."""

from contextlib import closing

from depthlaw.compute.lone_run import LoneRun
from depthlaw.compute.training import Trained
from depthlaw.compute.workers import Workers
from depthlaw.deploy.final import score_final
from depthlaw.deploy.found import check_room, copy_models, store_models
from depthlaw.deploy.trained import trained_model
from depthlaw.errors import DepthlawError
from depthlaw.run.find import Find
from depthlaw.search.plan import FinalPlan
from depthlaw.store.experiment import FinalRun
from depthlaw.store.final import MISTAKES, SCORES, Final, files_of, final_in
from depthlaw.support.files import write_atomically


class Watcher:
    """Is told how a `find` is going. This one shows nothing."""

    def begun(self, workers: Workers, unused_gpu: str | None) -> None: ...

    def searching(self) -> None:
        """Is called several times a second during the search."""

    def chosen(self, plan: FinalPlan) -> None: ...

    def training(self, run: LoneRun) -> None:
        """Is called several times a second during the final run."""

    def note(self, sentence: str) -> None: ...


class Finding:
    """Each step can be taken up again after an interrupt, which is how the first one still leaves a model."""

    def __init__(self, job: Find, watcher: Watcher) -> None:
        check_room(job.folder)
        self.job, self.watcher = job, watcher
        self._plan: FinalPlan | None = None
        self._run: LoneRun | None = None

    def carry_out(self) -> Final:
        with self.job.writing():
            try:
                try:
                    self._search()
                    return self._finish()
                except KeyboardInterrupt:
                    self.job.hurry()
                    self.watcher.note("Finishing a model as soon as it can. Interrupt again to stop without it.")
                    return self._finish()
            finally:
                if self._run:
                    self._run.close()

    def _search(self) -> None:
        workers, unused_gpu = self.job.workers()
        with closing(workers):
            self.watcher.begun(workers, unused_gpu)
            with closing(self.job.train(workers)) as updates:
                for _ in updates:
                    self.watcher.searching()

    def _finish(self) -> Final:
        job = self.job
        plan = self._plan = self._plan or job.plan_final()
        group = plan.group()
        if not self._run and not job.better_earlier_final(group, group.settings.epochs):
            self.watcher.chosen(plan)
            self._run = job.start_final(plan)
        run, is_new = self._run, False
        if run:
            trained = run.wait(lambda: self.watcher.training(run))
            if is_new := not job.better_earlier_final(group, trained.run.settings.epochs):
                self._store(plan, run, trained)
        if not is_new:
            self.watcher.note("The model from before is kept, since there was no time or room for a better one.")
        final = final_in(job.trials)
        assert final
        copy_models(final, job.folder)
        return final

    def _store(self, plan: FinalPlan, lone: LoneRun, trained: Trained) -> None:
        """Writes the run, its model and its scores, and only then names it as the folder's final run."""
        job, trials, run, setup = self.job, self.job.trials, trained.run, plan.setup
        if run.status != "ok":
            raise DepthlawError(f"the final run, {run.key}, diverged. Give fewer --epochs, or another --model.")
        model = trained_model(lone.engine, lone.group, setup.dataset, lone.data, run, trained.state, job.goal)
        scores, mistakes = score_final(model, trained, lone.group.network, setup.dataset, job.planner.local.jobs)
        study = trials.study(
            setup.manifest.model_copy(update={"settings": run.settings}), setup.dataset, name=setup.name
        )
        trials.begin(study, None, setup.source)
        trials.add(run)
        folder = files_of(study, run)
        if lacking := store_models(model, folder):
            self.watcher.note(lacking)
        if mistakes:
            write_atomically(folder / MISTAKES, mistakes)
        write_atomically(folder / SCORES, scores.model_dump_json() + "\n")
        request, could_go_on = job.planner.request, plan.could_be_larger or run.settings.epochs < plan.most_epochs
        record = FinalRun(
            request=request, folder=study.folder.name, key=run.key, time=job.config.time, could_go_on=could_go_on
        )
        assert trials.experiment
        others = [each for each in trials.experiment.finals if each.request != request]
        trials.experiment = trials.experiment.model_copy(update={"finals": (*others, record)})
        trials.describe()
