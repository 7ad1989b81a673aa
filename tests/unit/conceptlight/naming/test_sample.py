from collections import Counter

import numpy as np

from conceptlight.naming.sample import sample_of

LABELS = [0] * 40 + [1] * 25 + [2] * 3
NAMES = [f"{number}.jpg" for number in range(len(LABELS))]


def test_the_classes_share_it_evenly_as_far_as_they_can():
    assert Counter(LABELS[row] for row in sample_of(NAMES, LABELS, 23)) == {0: 10, 1: 10, 2: 3}


def test_neither_the_order_of_the_images_nor_a_larger_size_loses_what_is_cached():
    order = np.random.default_rng(0).permutation(len(LABELS))
    shuffled = sample_of([NAMES[row] for row in order], [LABELS[row] for row in order], 23)
    assert set(order[shuffled]) == set(sample_of(NAMES, LABELS, 23)) < set(sample_of(NAMES, LABELS, 30))
