import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from depthlaw.sweep import sweep
from tests.helpers import SMALL

torch = pytest.importorskip("torch")


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_a_sweep_trains_on_one_thread_a_run_and_leaves_the_users_count(three_threads, tmp_path):
    counts = set()

    def note_the_count(module, inputs):
        if threading.current_thread() is not threading.main_thread() and len(inputs[0]) >= SMALL["batch"]:
            counts.add(torch.get_num_threads())

    with torch.nn.modules.module.register_module_forward_pre_hook(note_the_count):
        sweep(**SMALL | {"epochs": 2}, model="resnet", jobs=2, out=tmp_path / "s")
    with ThreadPoolExecutor(1) as new_thread:
        assert (counts, torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()) == ({1}, 3, 3)
