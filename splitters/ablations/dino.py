"""Table 5's DINO inputs: cluster what a foundation model sees, in place of the QPM's own codes."""

from dataclasses import dataclass, replace

from conceptlight.errors import require_at_least
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.feature_views import View, ViewSettings, embed_features
from conceptlight.qpm.study import Images, Training
from splitters.clustering.feature_codes import FeatureCodes
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class DinoSplitter(MonoQPMSplitter):
    """In a command it encodes the training images. `split` takes any embeddings as its codes.

    Args:
        view: What is encoded. The masked views take a pass for each image and feature.
        encoder: A vision transformer, named as in image_encoder.name. The paper's is DINOv3 ViT-L.
        image_size: The side at which the encoder sees the images.
        images_per_class: Use a subset of the training images, which seed picks.
    """

    view: View = "pooled_masked_cls"
    encoder: str = "facebook/dinov2-small"
    image_size: int = 224
    images_per_class: int | None = None

    reads_run_images = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, {"images_per_class": self.images_per_class})
        object.__setattr__(self, "name", f"dino_{self.view}")

    @property
    def _settings(self) -> ViewSettings:
        return ViewSettings(self.encoder, self.image_size, self.images_per_class)

    def prefetch_weights(self) -> None:
        self._settings.build_encoder()

    def split_from_run(self, training: Training, images: Images) -> ConceptSplit:
        rows = self._settings.subset(training.labels, self.seed)
        seen = embed_features(images.qpm, self._settings.build_encoder(), images.batches("train", rows), self.view)
        answers = seen.labels, training.features[rows], training.assignment
        split = self._split_all(lambda feature, own: FeatureCodes.of(seen.of(feature, own)), [seen.width], *answers)
        return replace(split, inactive_value=training.features.min(axis=0), details={})
