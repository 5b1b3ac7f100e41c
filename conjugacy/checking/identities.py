"""Stein's identities: averages of the log density's gradient that are zero for right draws.

Integration by parts gives E[f ∂ⱼ log p + ∂ⱼ f] = 0 for a smooth, bounded f, provided that the
density p is continuous along coordinate j. Each choice of f shows another kind of fault. A factor
of f that depends only on the other coordinates may be anything, which tames heavy tails.

Arrays are (coordinates, points). `position` is in each coordinate's own robust standard
deviations about its median, and `slope` is the gradient with respect to that.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conjugacy.checking.scores import Identities

AGAINST = "gradient identities"
REACH = 5.0  # positions are clipped here before anything is fitted to them
MAX_REGRESSORS = 24


def standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its median and over its robust standard deviation, and that deviation."""
    low, median, high = np.quantile(values, [0.16, 0.5, 0.84], axis=1, keepdims=True)
    scale = np.where(high > low, (high - low) / 2, 1e-6 * np.maximum(np.abs(median), 1e-6))
    return (values - median) / scale, scale


def calming_weights(
    position: np.ndarray, slope: np.ndarray, spans: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Weights in (0, 1] that even out the size of each slope, as between a funnel's two ends.

    They come from a regression of log |slope| on other variables: the small ones, and the same
    element of any variable of equal size. None depends on its own coordinate.
    """
    weights, clipped = np.ones_like(slope), position.clip(-REACH, REACH)
    position = position - (centre := clipped.mean(1, keepdims=True))
    clipped -= centre
    for name, span in spans.items():
        size = np.log(np.abs(slope[span]) + 1e-3 * np.abs(slope[span]).min(1, keepdims=True) + 1e-9)
        size -= size.mean(1, keepdims=True)
        others = sorted((other for key, other in spans.items() if key != name), key=len)
        ends = np.cumsum([len(other) for other in others])
        shared = [other for other, end in zip(others, ends, strict=True) if end <= MAX_REGRESSORS]
        fit = np.zeros_like(size)
        if shared:
            regressors = np.concatenate(shared)
            rates = size @ np.linalg.pinv(clipped[regressors])
            size -= rates @ clipped[regressors]
            fit += rates @ position[regressors]
        for other in others[len(shared) :]:
            if len(other) == len(span):
                own = clipped[other]
                rates = (np.vecdot(size, own) / (np.vecdot(own, own) + 1e-9))[:, None]
                size -= rates * own
                fit += rates * position[other]
        # Weights that explain little would only add their own noise.
        excess = fit.clip(0, 30) * (fit.clip(-REACH, REACH).var(1, keepdims=True) > 0.1)
        # Wrong draws have slopes that outgrow the fit, so the weights fall faster than it rises.
        weights[span] = np.exp(-excess - excess**2 / 4)
    return weights


def _along_ridges(
    position: np.ndarray, slope: np.ndarray, chains: int
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes along the columns of the draws' covariance, and its diagonal.

    Column j moves coordinate j together with all that is correlated with it, so a ridge hides
    nothing. Each half of the chains uses the covariance of the other half.
    """
    length = position.shape[1] // chains
    early = np.arange(position.shape[1]) % length < length // 2
    along, diagonal = np.empty((2, *slope.shape))
    for half in (early, ~early):
        other = position[:, ~half].clip(-REACH, REACH)
        other = (other - other.mean(1, keepdims=True)) / np.sqrt(other.shape[1])
        along[:, half] = np.linalg.multi_dot([other, other.T, slope[:, half]])
        diagonal[:, half] = np.vecdot(other, other)[:, None]
    return along, diagonal


def _series(
    position: np.ndarray, slope: np.ndarray, speed: np.ndarray, shapes: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each identity's kind and terms, for a direction that moves `position` at `speed`.

    The signs make a positive mean stand for draws that are too high, or too spread out.
    """
    level = np.tanh(position / 3)
    yield "mean", -slope
    yield "spread", -(3 * level * slope + (1 - level**2) * speed) / 2
    if shapes:
        bump = np.exp(-(position**2) / 2)
        yield "distribution", -bump * (slope - position * speed)
        yield "distribution", -bump * (position * slope + (1 - position**2) * speed)


def gradient_identities(
    position: np.ndarray,
    slope: np.ndarray,
    weights: np.ndarray,
    spans: Mapping[str, np.ndarray],
    labels: Mapping[str, Sequence[str]],
    chains: int,
) -> list[Identities]:
    """The identities of the variables in `spans`, along which the density must be continuous."""
    moving, groups = np.concatenate(list(spans.values())), []
    along, diagonal = _along_ridges(position[moving], slope[moving], chains)
    starts = np.cumsum([0, *map(len, spans.values())])
    for (name, span), start in zip(spans.items(), starts, strict=False):
        own, weight, ridge = position[span], weights[span], slice(start, start + len(span))
        size = np.sqrt(np.mean((weight * slope[span]) ** 2, 1, keepdims=True))
        speed = weight / np.maximum(size, weight.mean(1, keepdims=True))
        calmed = speed * slope[span]
        for kind, values in _series(own, calmed, speed, shapes=True):
            partners = 3 * np.tanh(own / 3) if kind == "mean" else None
            groups.append(
                Identities(name, AGAINST, labels[name], values, partners=partners, kind=kind)
            )
            if len(span) > 3 and kind != "distribution":  # a small fault that the elements share
                pooled = values.sum(0, keepdims=True) / np.sqrt(len(span))
                label = f"{name} (pooled)"
                groups.append(Identities(name, AGAINST, [label], pooled, summed=True, kind=kind))
        if len(moving) > 1:
            names = [f"{label} with its correlates" for label in labels[name]]
            for kind, values in _series(own, along[ridge], diagonal[ridge], shapes=False):
                groups.append(Identities(name, AGAINST, names, values, kind=kind))
    return groups


def funnel_identities(
    name: str, label: str, position: np.ndarray, slope: np.ndarray
) -> list[Identities]:
    """The identities of one scale, (1, points), that moves with the effects that it spreads.

    `slope` is the derivative along that flow, with the flow's divergence.
    """
    speed = 1 / np.maximum(np.sqrt(np.mean(slope**2, 1, keepdims=True)), 1)
    return [
        Identities(name, AGAINST, [f"{label} with its effects"], values, kind=kind)
        for kind, values in _series(position, speed * slope, speed, shapes=True)
    ]
