"""The `pinet` architecture: on a GPU torch alone, with static shapes and no read-back."""
