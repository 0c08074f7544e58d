import pytest
import torch

from support.sums import add_labels, save_tiny_model, sum_run


@pytest.fixture(scope="session")
def sums(tmp_path_factory):
    """A labelled run, and the folder of a tiny random model with the template that made it."""
    folder = tmp_path_factory.mktemp("sums")
    run, tokenizer = sum_run(folder)
    add_labels(run)
    return run, str(save_tiny_model(folder / "model", tokenizer))


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads that wait for each other make tiny models a hundred times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
