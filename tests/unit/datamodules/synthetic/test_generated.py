import numpy as np
import pytest
from PIL import ImageColor

from datamodules.synthetic.creatures import OUTLINES
from tests.support.catalogs import generated


class TestGenerated:
    @pytest.mark.parametrize("n_classes", [2, 24, 101])
    def test_classes_differ_in_two_parts_and_families_share_no_concept(self, n_classes):
        catalog = generated(n_classes=n_classes).catalog
        shared = catalog.attributes @ catalog.attributes.T
        assert (np.diag(shared) == 4).all()
        assert np.triu(shared, 1).max() <= 2
        assert not shared[catalog.class_similarity() == 0].any()

    def test_each_parts_box_holds_its_colour(self):
        catalog = generated().catalog
        for picture, label, _, annotation, *_ in catalog.samples[::5]:
            colours = dict(zip(OUTLINES[catalog.origins[label]], picture.colours, strict=True))
            assert {part.name for part in annotation.parts()} == colours.keys() < catalog.parts.keys()
            for part, box, _ in annotation.parts():
                colour = colours[part]
                assert catalog.attributes[label, catalog.attribute_names.index(f"{colour} {part}")] == 1
                pixels = np.asarray(picture.open().crop([96 * share for share in box]), float)
                assert (np.abs(pixels - 0.9 * np.array(ImageColor.getrgb(colour))).max(axis=2) < 40).mean() > 0.1

    def test_drawings_follow_from_the_seed_and_none_repeats(self):
        first, again, other = (
            [s.picture.open().tobytes() for s in generated(seed=seed).catalog.samples] for seed in (0, 0, 1)
        )
        assert first == again
        assert len({*first, *other}) == 2 * len(first)
