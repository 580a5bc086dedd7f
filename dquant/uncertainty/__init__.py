"""Covariances, intervals and goodness of fit, with the noise of both samples."""
