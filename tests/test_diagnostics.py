import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import reference
from scipy.special import softmax

import dquant as dq


def test_miscalibration_is_located_and_mended():
    known = reference(3, 12_000)
    exact = known.posteriors.values.copy()
    known["posteriors"][:] = softmax(2 * np.log(exact) + [0, 1, 0], axis=1)
    known = known.isel(component=[2, 0, 1]).chunk(event=5000)

    def pulls(posteriors, priors):
        ratios = dq.ratios_from_posteriors(posteriors, priors)
        report = dq.binned_closure_report(ratios, known.label)
        closure = dq.ratio_closure_report(ratios)
        assert_allclose(report.predicted.sum("bin"), closure.normalizers)
        assert_allclose(report.observed.sum("bin"), 1)
        return report.pull

    before = pulls(known, [1 / 3] * 3).sel(component=0)
    assert before[0] < -5 < 5 < before[7]  # Too sure of both absence and presence.
    calibrator = dq.PosteriorCalibrator().fit(known)
    assert_allclose(calibrator.temperature_, 2, rtol=0.05)
    mended = calibrator.transform(known)
    assert mended.chunks is not None
    assert np.abs(mended - exact).mean() < 0.01
    assert 0.5 < pulls(mended, calibrator.priors_).std() < 1.4


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="2 columns, but the labels 3 classes"):
        dq.binned_closure_report(np.ones((3, 2)), [0, 1, 2])
    with pytest.raises(ValueError, match="increasing"):
        dq.binned_closure_report(np.ones((2, 2)), [0, 1], edges=[2, 1])
    with pytest.raises(ValueError, match="event 1"):
        dq.PosteriorCalibrator().fit(reference(2)).transform([[0.5, 0.5], [0.6, 0.6]])
