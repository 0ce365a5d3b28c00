"""Builds the shipped whole-heart atlases and network, or versions of them that exclude scored scans."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.learning.unet import Weights
from heartfit.options import Modality, ProgressCallback
from heartfit.result.metadata import ModelIdentity
from heartfit.training.cache import compute_cache_key, describe_constants, hash_files, load_or_compute
from heartfit.training.whole_heart import datasets, model_labeling
from heartfit.training.whole_heart.atlas import anatomy, matching, mean_atlas, shipped_atlases, template
from heartfit.training.whole_heart.datasets import CT_SCORED_CASES, HVSMR_SCORED_CASES
from heartfit.training.whole_heart.network import corpus, examples, synthesis
from heartfit.training.whole_heart.network.corpus import ExampleGroup
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.model import WholeHeartModel, deserialize_atlas_model, serialize_atlas_model

# The relative number of patches from each group of examples, in the network's pretraining and fine-tuning.
PRETRAINING_SAMPLING_WEIGHTS = {
    ExampleGroup.INFANT: 0.24,
    ExampleGroup.MATURE: 0.06,
    ExampleGroup.REGISTERED: 0.04,
    ExampleGroup.DECATHLON: 0.2,
    ExampleGroup.CT: 0.07,
    ExampleGroup.SYNTHETIC_MRI: 0.14,
    ExampleGroup.SYNTHETIC_CT: 0.18,
    ExampleGroup.MALFORMED_CT: 0.07,
}
FINE_TUNING_SAMPLING_WEIGHTS = {
    **PRETRAINING_SAMPLING_WEIGHTS,
    ExampleGroup.INFANT: 0.16,
    ExampleGroup.NEAR_NORMAL: 0.22,
}


@dataclass(frozen=True)
class TrainingPipeline:
    """The steps from the public data to the shipped models. An interrupted run resumes from the cache.

    A step's cache key covers the content of the data files, the constants of the training modules involved, and
    HeartFit's version. It does not cover their code: empty the cache after changing an algorithm.

    Attributes:
        data_directory: As `heartfit.training.whole_heart.datasets` describes it.
        cache_directory: Holds the result of each finished step.
        progress: Receives a message at each stage.
    """

    data_directory: Path
    cache_directory: Path
    progress: ProgressCallback

    @cached_property
    def template(self) -> Volume:
        """The anatomical template: the label map from which all atlases and the mesh start."""

        def build_arrays() -> dict[str, np.ndarray]:
            labels = template.build_anatomical_template(self.data_directory, self.progress)
            return {"labels": labels.values, "origin": labels.grid.origin, "steps": labels.grid.steps}

        arrays = self._run_step("template", self._template_key, build_arrays)
        return Volume(arrays["labels"], Grid(arrays["labels"].shape, arrays["origin"], arrays["steps"]))

    def build_atlas_model(self, modality: Modality, excluded_cases: tuple[str, ...] = ()) -> WholeHeartModel:
        """Return a model without a network. With `excluded_cases`, it has displacement fields only to its scans."""

        def build_arrays() -> dict[str, np.ndarray]:
            config = shipped_atlases.AtlasBuildConfig(
                self.data_directory, self.progress, excluded_cases, include_label_only_shapes=not excluded_cases
            )
            return serialize_atlas_model(shipped_atlases.build_shipped_atlas(modality, self.template, config), modality)

        arrays = self._run_step(modality, compute_cache_key(self._atlas_key, excluded_cases), build_arrays)
        return deserialize_atlas_model(ModelIdentity("fold", "", ""), arrays)

    def train_network(self, excluded_cases: tuple[str, ...] = ()) -> Weights:
        """Return the network of both modalities. Excluding any HVSMR case also excludes `CT_SCORED_CASES`."""
        # Deferred: only the network needs PyTorch.
        from heartfit.training.whole_heart.network import train

        def fine_tune() -> dict[str, np.ndarray]:
            mixture = _build_mixture(self._build_fine_tuning_corpus(excluded_cases), FINE_TUNING_SAMPLING_WEIGHTS)
            return train.train_labeling_network(
                mixture, train.FINE_TUNING_SCHEDULE, self.progress, self._pretrained_weights
            )

        key = compute_cache_key(self._pretraining_key, FINE_TUNING_SAMPLING_WEIGHTS, excluded_cases)
        return self._run_step("network", key, fine_tune)

    def train_coarse_network(self) -> Weights:
        """Return the atlas-free network of both modalities. It learns from no validation heart."""
        from heartfit.training.whole_heart.atlas_free import corpus, examples, sampling, train

        def train_weights() -> dict[str, np.ndarray]:
            network = self.train_network()
            models = {modality: replace(self.build_atlas_model(modality), network=network) for modality in Modality}
            self.progress("Making the coarse network's examples")
            return train.train_coarse_network(corpus.build_example_groups(self.data_directory, models), self.progress)

        constants = describe_constants(corpus, examples, sampling, train)
        key = compute_cache_key(self._pretraining_key, FINE_TUNING_SAMPLING_WEIGHTS, constants)
        return self._run_step("coarse-network", key, train_weights)

    def _build_fine_tuning_corpus(self, excluded_cases: tuple[str, ...]) -> corpus.Corpus:
        """Add the scored scans, other than `excluded_cases`, to the corpus of the pretraining."""
        groups = dict(self._unscored_corpus)
        # An atlas fits its own scans too well. One that excludes them shows the network realistic errors.
        atlases = [self._build_atlas(Modality.MRI, excluded_cases), self._build_atlas(Modality.MRI, HVSMR_SCORED_CASES)]
        groups[ExampleGroup.NEAR_NORMAL] = [
            corpus.create_hvsmr_example(self.data_directory, name, atlas)
            for name in HVSMR_SCORED_CASES
            if name not in excluded_cases
            for atlas in atlases
        ]
        if not excluded_cases:
            scored = corpus.create_ct_examples(self.data_directory, CT_SCORED_CASES, self._build_atlas(Modality.CT, ()))
            groups[ExampleGroup.CT] = groups[ExampleGroup.CT] + scored
        return groups

    @cached_property
    def _pretrained_weights(self) -> Weights:
        """The long first part of the training. It uses no scored scan, so every fold can share it."""
        from heartfit.training.whole_heart.network import train

        def pretrain() -> dict[str, np.ndarray]:
            mixture = _build_mixture(self._unscored_corpus, PRETRAINING_SAMPLING_WEIGHTS)
            weights = train.train_labeling_network(mixture, train.INITIAL_SCHEDULE, self.progress)
            return train.train_labeling_network(mixture, train.SETTLING_SCHEDULE, self.progress, weights)

        return self._run_step("pretrained", self._pretraining_key, pretrain)

    @cached_property
    def _unscored_corpus(self) -> corpus.Corpus:
        atlases = {
            Modality.MRI: self._build_atlas(Modality.MRI, HVSMR_SCORED_CASES),
            Modality.CT: self._build_atlas(Modality.CT, CT_SCORED_CASES),
        }
        self.progress("Making the network's examples")
        return corpus.build_unscored_corpus(self.data_directory, atlases)

    @cached_property
    def _template_key(self) -> str:
        paths = datasets.list_training_files(self.data_directory)
        constants = describe_constants(datasets, anatomy, matching, mean_atlas, template)
        return compute_cache_key([path.name for path in paths], hash_files(paths), constants)

    @cached_property
    def _atlas_key(self) -> str:
        return compute_cache_key(self._template_key, describe_constants(model_labeling, shipped_atlases))

    @cached_property
    def _pretraining_key(self) -> str:
        from heartfit.training.whole_heart.network import train

        constants = describe_constants(corpus, examples, synthesis, train)
        return compute_cache_key(self._atlas_key, constants, PRETRAINING_SAMPLING_WEIGHTS)

    def _build_atlas(self, modality: Modality, excluded_cases: tuple[str, ...]) -> Atlas:
        (atlas,) = self.build_atlas_model(modality, excluded_cases).atlases
        return atlas

    def _run_step(self, name: str, key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return load_or_compute(self.cache_directory / f"{name}-{key}.npz", compute)


def _build_mixture(groups: corpus.Corpus, weights: Mapping[ExampleGroup, float]) -> examples.Mixture:
    return [(groups[group], weight) for group, weight in weights.items()]
