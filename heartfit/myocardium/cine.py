"""Fits the frames of a cine in threads, coarse to fine in time, and then smooths them over the cycle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from heartfit.errors import FitError, InputError
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.fitting.deformation import repair_model
from heartfit.myocardium.fitting.frame_order import plan_frame_order
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.temporal import find_apical_outliers, smooth_motion
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.myocardium.methods.protocol import MIN_DENSE_FRAME_COUNT, Fitter
from heartfit.options import ProgressCallback, ignore_progress
from heartfit.parallel import get_cpu_count, map_in_threads

# The frames at the quarters of the cycle are fitted to the stack alone, to recognize and align the long-axis views.
KEY_FRAME_COUNT = 4


class FrameFit(NamedTuple):
    """What a `Fitter` returns for one frame."""

    fit: MedialFit
    uncertain_volumes_ml: np.ndarray


def fit_key_frames(fitter: Fitter, frame_indices: range) -> dict[int, FrameFit]:
    """Fit up to `KEY_FRAME_COUNT` frames to the stack alone, by ascending index into `frame_indices`."""
    order = dict(islice(plan_frame_order(len(frame_indices)).items(), KEY_FRAME_COUNT))
    return _fit_in_order(fitter, frame_indices, order, {}, lambda _: None, ignore_progress)


def fit_all_frames(
    fitter: Fitter,
    frame_indices: range,
    key_fits: Mapping[int, FrameFit],
    get_views: Callable[[int], ViewEvidence | None],
    *,
    priors: MedialPriors,
    is_periodic: bool,
    progress: ProgressCallback,
) -> list[FrameFit]:
    """Fit a valid model to every frame. Those of a dense, periodic cine are smoothed together.

    Args:
        fitter: It has the volumes of `frame_indices`.
        frame_indices: The frames' indices in the scan.
        key_fits: The result of `fit_key_frames`, or empty. Those frames start from these fits.
        get_views: Returns the long-axis evidence for a frame's index in the scan.
        priors: The fitter's priors.
        is_periodic: Whether the frames cover one whole cycle.
        progress: Called after each frame, on the calling thread.
    """
    order = plan_frame_order(len(frame_indices))
    frame_fits = list(_fit_in_order(fitter, frame_indices, order, key_fits, get_views, progress).values())
    if len(frame_fits) < MIN_DENSE_FRAME_COUNT:
        return frame_fits
    if is_periodic:
        frame_fits = _refit_apical_outliers(fitter, frame_indices, frame_fits, get_views)
    fits = [frame_fit.fit for frame_fit in frame_fits]
    smoothed_fits = smooth_motion(fits) if is_periodic else fits

    def repair_frame(volume_index: int) -> FrameFit:
        fit = smoothed_fits[volume_index]
        if atoms := repair_model(fit.atoms, priors):
            return frame_fits[volume_index]._replace(fit=replace(fit, atoms=atoms))
        return FrameFit(*fitter.refit_frame(volume_index, fits[volume_index], get_views(frame_indices[volume_index])))

    return map_in_threads(repair_frame, range(len(fits)))


@contextmanager
def prefetch_frames(fitter: Fitter, frame_count: int) -> Iterator[None]:
    """Prefetch the frames on the cores that the caller leaves idle. Any error recurs when the frame is fitted."""
    pool = ThreadPoolExecutor(max(get_cpu_count() - 1, 1))
    try:
        for volume_index in plan_frame_order(frame_count):
            pool.submit(fitter.prefetch_frame, volume_index)
        yield
    finally:
        pool.shutdown(cancel_futures=True)


def _refit_apical_outliers(
    fitter: Fitter,
    frame_indices: range,
    frame_fits: Sequence[FrameFit],
    get_views: Callable[[int], ViewEvidence | None],
) -> list[FrameFit]:
    """Fit a frame again between its adjacent frames, if it alone reaches an apical slice."""

    def refit_frame(volume_index: int) -> FrameFit:
        adjacent_fits = {offset: frame_fits[(volume_index + offset) % len(frame_fits)].fit for offset in (-1, 1)}
        frame_fit = frame_fits[volume_index]
        if not find_apical_outliers(frame_fit.fit.extent, (fit.extent for fit in adjacent_fits.values())):
            return frame_fit
        neighbor_fits = {offset: partial(adjacent_fits.__getitem__, offset) for offset in adjacent_fits}
        return FrameFit(*fitter.fit_frame(volume_index, neighbor_fits, get_views(frame_indices[volume_index])))

    return map_in_threads(refit_frame, range(len(frame_fits)))


def _fit_in_order(
    fitter: Fitter,
    frame_indices: range,
    order: Mapping[int, tuple[int, ...]],
    key_fits: Mapping[int, FrameFit],
    get_views: Callable[[int], ViewEvidence | None],
    progress: ProgressCallback,
) -> dict[int, FrameFit]:
    """Fit the frames of `order`, which is a leading part of `plan_frame_order`, and return them by ascending index."""
    frame_count = len(frame_indices)
    futures: dict[int, Future[FrameFit]] = {}

    def wait_for_fit(volume_index: int) -> MedialFit:
        return futures[volume_index % frame_count].result().fit

    def fit_frame(volume_index: int, offsets: tuple[int, ...]) -> FrameFit:
        views = get_views(frame_indices[volume_index])
        key_fit = key_fits.get(volume_index)
        if key_fit is None:
            neighbor_fits = {offset: partial(wait_for_fit, volume_index + offset) for offset in offsets}
            return FrameFit(*fitter.fit_frame(volume_index, neighbor_fits, views))
        if views is None:
            return key_fit
        # Its own fit takes the place of both adjacent frames, so the slices keep their shifts.
        return FrameFit(*fitter.fit_frame(volume_index, dict.fromkeys((-1, 1), lambda: key_fit.fit), views))

    # Tasks start in order and wait only for earlier ones, so they cannot deadlock. While one waits, the additional
    # thread keeps its core busy.
    pool = ThreadPoolExecutor(get_cpu_count() + 1)
    try:
        for volume_index, offsets in order.items():
            futures[volume_index] = pool.submit(fit_frame, volume_index, offsets)
        for fitted_count, (volume_index, future) in enumerate(futures.items(), start=1):
            frame_index = frame_indices[volume_index]
            try:
                future.result()
            except InputError as error:
                if volume_index == 0:
                    raise
                raise FitError(
                    f"Frame {frame_index} cannot be fitted, so fit the others one by one with `frame`. {error}"
                ) from error
            counter = f" ({fitted_count} of {frame_count})" if frame_count > 1 else ""
            progress(f"Fitted frame {frame_index}{counter}")
    finally:
        pool.shutdown(cancel_futures=True)
    return {volume_index: futures[volume_index].result() for volume_index in sorted(futures)}
