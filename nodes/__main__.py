"""`python -m pinet_nodes DIRECTORY`: make the installed wheel known to a ComfyUI."""

import argparse
import shutil
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m pinet_nodes", description="Add PINet's nodes and example workflows to ComfyUI."
    )
    parser.add_argument("custom_nodes", type=Path, help="ComfyUI's custom_nodes directory")
    parent: Path = parser.parse_args().custom_nodes
    if parent.resolve().name != "custom_nodes" or not parent.is_dir():
        parser.exit(1, f"{parent} is not ComfyUI's custom_nodes directory\n")
    directory = parent / "PINet"
    if directory.exists():
        parser.exit(1, f"{directory} exists already: remove it first\n")
    shutil.copytree(Path(__file__).parent / "example_workflows", directory / "example_workflows")
    (directory / "__init__.py").write_text("from pinet_nodes import comfy_entrypoint\n")
    print(f"Made {directory}. Restart ComfyUI.")


if __name__ == "__main__":
    main()
