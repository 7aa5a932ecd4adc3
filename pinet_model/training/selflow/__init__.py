"""Training of the SelFlow estimator, in three stages."""
