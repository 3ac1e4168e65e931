"""The optional parts of the installation."""

from importlib.util import find_spec

from abreast.errors import InputError

MODULES = {  # of each extra, with the packages that have them
    "molecules": {"rdkit": "rdkit"},
    "detection": {"cv2": "opencv-python-headless", "PIL": "pillow", "defusedxml": "defusedxml"},
    "export": {"onnx": "onnx", "onnxscript": "onnxscript"},
    "tensorboard": {"tensorboard": "tensorboard"},
}


def require_extra(extra: str, purpose: str) -> None:
    """The command names the packages, so that it works however Abreast itself was installed."""
    if missing := [package for module, package in MODULES[extra].items() if not find_spec(module)]:
        raise InputError(
            f"{purpose} needs Abreast's {extra} extra.\n"
            f"Install it with: pip install {' '.join(missing)}"
        )
