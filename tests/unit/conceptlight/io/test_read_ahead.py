import threading

import pytest
import torch
from torch.utils.data import DataLoader

from conceptlight.io.loaders import ReadAhead


class Numbers:
    def __init__(self):
        self.was_read = [threading.Event() for _ in range(10)]

    def __len__(self):
        return 10

    def __getitem__(self, row):
        self.was_read[row].set()
        if row == 9:
            raise OSError("unreadable")
        return torch.tensor([row]), -row


@pytest.mark.parametrize("rows", [[], [3], [8, 1, 2, 5, 0, 7, 4]])
def test_it_gives_the_loaders_batches(rows):
    loader = DataLoader(Numbers(), 3, sampler=rows)
    torch.testing.assert_close(list(ReadAhead(loader)), list(loader))


def test_the_next_batch_is_read_meanwhile_and_an_error_comes_in_its_place():
    batches = iter(ReadAhead(DataLoader(numbers := Numbers(), 4)))
    next(batches)
    assert numbers.was_read[7].wait(60)
    assert not numbers.was_read[8].is_set()
    assert next(batches)[1].tolist() == [-4, -5, -6, -7]
    with pytest.raises(OSError, match="unreadable"):
        next(batches)
