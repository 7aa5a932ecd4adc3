"""SelFlow, the optical flow estimator."""
