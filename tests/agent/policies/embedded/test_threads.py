import os
import time

import pytest
import torch

from workings.policies.embedded.threads import Threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot confine a thread to a core")
def test_torch_gets_no_more_threads_than_there_are_free_cores_and_then_gets_them_back():
    cores, setting = os.sched_getaffinity(0), torch.get_num_threads()
    try:
        torch.set_num_threads(4)
        os.sched_setaffinity(0, {min(cores)})
        threads = Threads()
        time.sleep(0.3)
        threads.adjust()
        assert torch.get_num_threads() == 1
        threads.restore()
        assert torch.get_num_threads() == 4
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(setting)
