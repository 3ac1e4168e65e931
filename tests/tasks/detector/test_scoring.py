import numpy as np
import pytest
from mmeval import VOCMeanAP

from abreast.tasks.detector.scoring import TrueBoxes, average_precisions, detections_in


@pytest.mark.parametrize("mode", ["area", "11points"])
@pytest.mark.parametrize("seed", range(3))
def test_average_precision_equals_mmevals_with_difficult_boxes(mode, seed):
    random = np.random.default_rng(seed)
    lows = random.integers(0, 100, (90, 2))
    corners = np.hstack([lows, lows + random.integers(8, 60, (90, 2))]).astype(float)
    true = TrueBoxes(
        random.integers(9, size=90), random.integers(3, size=90), corners, random.random(90) < 0.25
    )
    near = random.integers(
        90, size=250
    )  # repeats, misses, wrong classes and an image without truths
    images, classes = true.images[near], true.classes[near]
    images[:20], classes[20:50] = 9, random.integers(4, size=30)
    found = np.column_stack(
        [images, classes, random.random(250), corners[near] + random.normal(0, 3, (250, 4))]
    )

    voc = np.array([1, 1, 0, 0])  # its pixels count from 1, and include both ends
    predictions, truths = [], []
    for image in range(10):
        own, mine = found[found[:, 0] == image], true.images == image
        predictions.append(
            {"bboxes": own[:, 3:] + voc, "scores": own[:, 2], "labels": own[:, 1].astype(int)}
        )
        truths.append({})
        for suffix, kept in ("", mine & ~true.is_difficult), ("_ignore", mine & true.is_difficult):
            truths[-1] |= {
                f"bboxes{suffix}": corners[kept] + voc,
                f"labels{suffix}": true.classes[kept],
            }
    peer = VOCMeanAP(num_classes=4, eval_mode=mode, use_legacy_coordinate=True, nproc=1)
    ours = average_precisions(found, true, eleven_point=mode == "11points")
    assert list(ours) == [0, 1, 2]
    assert np.mean(list(ours.values())) == pytest.approx(peer(predictions, truths)["mAP"], abs=1e-6)


def test_overlapping_boxes_suppress_each_other_within_a_class_only():
    boxes = np.array([[0.5, 0.5, 0.4, 0.4], [0.52, 0.5, 0.4, 0.4], [0.1, 0.1, 0.4, 0.1]])
    scores = (
        np.array([[0.6, 0.0], [0.9, 0.1], [0.3, 0.0]]),
        np.array([[0.0, 0.6], [0.9, 0.1], [0.0, 0.0]]),
    )
    same, different = (detections_in(7, (200, 100), boxes, each, 0.25) for each in scores)
    np.testing.assert_allclose(same, [[7, 0, 0.9, 64, 30, 144, 70], [7, 0, 0.3, 0, 5, 60, 15]])
    assert different[:, 1].tolist() == [0, 1]
    assert detections_in(7, (200, 100), boxes, scores[0], 0.95).shape == (0, 7)
