import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from depthlaw.sweep import sweep
from tests.helpers import NET, SMALL

torch = pytest.importorskip("torch")


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_a_run_is_built_and_trained_on_one_thread_and_leaves_the_users_count(three_threads, tmp_path):
    """The hook also sees the batch that a user's module is given as it is built."""
    (tmp_path / "net.py").write_text(NET)
    counts = set()

    def note_the_count(module, inputs):
        if threading.current_thread() is not threading.main_thread():
            counts.add(torch.get_num_threads())

    with torch.nn.modules.module.register_module_forward_pre_hook(note_the_count):
        sweep(**SMALL | {"epochs": 2}, model=f"{tmp_path}/net.py:build", jobs=2, out=tmp_path / "s")
    with ThreadPoolExecutor(1) as new_thread:
        assert (counts, torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()) == ({1}, 3, 3)
