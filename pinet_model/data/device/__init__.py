"""Training data that is generated on the training device, with static shapes and no read-back."""
