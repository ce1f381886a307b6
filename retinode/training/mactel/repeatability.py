"""How far an eye's severity moves when nothing has changed."""

from collections import Counter
from dataclasses import replace

import numpy as np

from retinode.findings import Modality
from retinode.inference.engine import Floats
from retinode.manifest import Repeatability
from retinode.training.cohort.listing import is_picture
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.scans import Entry
from retinode.training.examples import Examples, Indices

DEVIATIONS = 2.77  # 1.96 √2: two measurements differ by less in 95% of cases (Bland and Altman 1996)
LEAST_EYES = 20  # whose pairs give the bound to within about a third


def repeat_acquisitions(cohort: Cohort) -> Examples:
    """The volumes of eyes that were scanned twice or more on one day. Each such eye is one of `patients`.

    Plain images never count, since two of one eye may be different B-scans. An eye gives one day only.
    """

    def occasion(entry: Entry) -> tuple[str, str, str]:
        return entry.patient, str(entry.eye), str(entry.date or entry.visit)

    volumes = cohort.where(lambda entry: not is_picture(entry.path))
    scans = Counter(map(occasion, volumes.entries))
    fullest = {key[:2]: key for key in sorted(scans, key=lambda key: (scans[key], key)) if scans[key] > 1}
    numbers = {key: number for number, key in enumerate(fullest.values())}
    repeats = volumes.where(lambda entry: occasion(entry) in numbers)
    eyes = np.array([numbers[occasion(entry)] for entry in repeats.entries], np.int64)
    return replace(repeats.examples(Modality.OCT, ()), patients=eyes)


def repeatability(severities: Floats, eyes: Indices) -> Repeatability | None:
    """From the pooled within-eye standard deviation. None from too few eyes, or from copies of one scan."""
    _, eye, scans = np.unique(eyes, return_inverse=True, return_counts=True)
    if (count := int((scans > 1).sum())) < LEAST_EYES:
        return None
    residuals = severities - (np.bincount(eye, severities) / scans)[eye]
    deviation = np.sqrt(np.square(residuals).sum() / (scans - 1).sum())
    return Repeatability(bound=float(DEVIATIONS * deviation), eyes=count) if deviation > 1e-9 else None
