import subprocess

import pytest


@pytest.fixture(scope="session")
def user_env(user_env):
    """After the README's `pinet setup`."""
    subprocess.run(["pinet", "setup"], env=user_env, check=True)
    return user_env
