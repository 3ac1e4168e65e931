"""A look-alike of darkflow's `TFNet`, for prediction."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.api import Run
from abreast.api.kinds import kind_named
from abreast.compat import flow, flow_models, flow_output
from abreast.compat.translation import Translation
from abreast.engine.devices import choose_devices
from abreast.engine.folder import RunFolder
from abreast.engine.recipe import Runtime
from abreast.errors import InputError


class TFNet:
    """`options` are the flags of `abreast compat flow`, by name. It runs on one device."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        kind = kind_named("detector")
        from abreast.tasks.detector.darknet.network import Network
        from abreast.tasks.detector.exchanging import imported

        defaults = {name: default for name, (default, _) in flow.DEFAULTS.items()}
        if unknown := options.keys() - {*defaults, "devices"}:
            raise InputError(f"TFNet has no option {min(unknown)!r}.\nUse the flags of flow.")
        given = Namespace(
            **{"devices": None, "out": None}
            | defaults
            | {n: v for n, v in options.items() if v is not None}
        )
        given.load, given.devices, notes = (
            str(given.load),
            given.devices and str(given.devices),
            Translation(),
        )
        flow_models.check_model(given)
        if saved := flow_models.checkpoint_of(given):
            config = Run(saved[0]).config
            recipe: Any = kind.recipe.take_from(config["recipe"])
            facts, state = config["data"]["facts"], None
        else:
            weights, names = (
                flow_models.needed_weights(given, notes),
                flow_models.names_of(given, notes),
            )
            recipe, facts, state = imported(Path(given.model), weights, names)
        self._classes, self._cfg = facts["classes"], recipe.parsed_cfg()
        network = Network(self._cfg.with_classes(len(self._classes)))
        if saved:
            RunFolder(saved[0]).load_weights(network, saved[1])
        else:
            network.load_state_dict(state or {})
        device = choose_devices(Runtime(flow.runtime_of(given, notes)["devices"])).each[0]
        self._network, self._threshold = network.to(device).eval(), flow_output.threshold_of(given)

    def return_predict(self, image: NDArray[np.uint8]) -> list[dict[str, Any]]:
        """For [height, width, 3] BGR bytes: `label`, `confidence`, `topleft` and `bottomright`."""
        from abreast.tasks.detector.detecting import detect

        if (
            not isinstance(image, np.ndarray)
            or image.shape[2:] != (3,)
            or image.dtype != np.uint8
            or not image.size
        ):
            raise InputError(
                "The image isn't an array of [height, width, 3] bytes.\nGive what cv2.imread "
                "returns, which is None if it can't find the file."
            )
        pixels = np.ascontiguousarray(image[..., ::-1])
        rows = detect(self._network, self._cfg.size, [pixels], [0], self._threshold).tolist()
        found = (
            {"label": self._classes[int(r[1])], "confidence": r[2], "box": r[3:]} for r in rows
        )
        return flow_output.as_darkflow(found, image.shape[1], image.shape[0])
