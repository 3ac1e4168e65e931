import numpy as np

from abreast.tasks.detector.augmenting import Augmentation, augmented, varied_size


def test_boxes_follow_their_pixels_through_crops_and_flips():
    image = np.zeros((120, 200, 3), np.uint8)
    image[30:70, 20:60, 0] = 255
    boxes, centres, dropped = np.array([[0.1, 0.25, 0.3, 70 / 120]]), [], 0
    for key in range(60):
        out, moved, [is_kept] = augmented(
            image, boxes, (128, 96), Augmentation(0.3, flips=True), key
        )
        rows, columns = np.nonzero((out[..., 0] > 127) & (out[..., 1] < 64))
        dropped += not is_kept
        if is_kept:
            seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(moved[0] * [128, 96, 128, 96], seen, atol=1.1)
            centres.append(columns.mean())
    assert min(centres) < 20 < 108 < max(centres)
    assert 0 < dropped < 20


def test_colours_change_by_the_key_and_within_their_limits():
    image, how = (
        np.full((4, 4, 3), (150, 60, 60), np.uint8),
        Augmentation(hue=0.05, saturation=1.5, exposure=1.5),
    )
    colours = [
        augmented(image, np.empty((0, 4)), (4, 4), how, key % 50)[0][0, 0].tolist()
        for key in range(100)
    ]
    assert colours[:50] == colours[50:]
    assert 100 <= min(map(max, colours)) < 115 < 200 < max(map(max, colours)) <= 225
    assert all(red == max(red, green, blue) for red, green, blue in colours)


def test_sizes_vary_in_steps_of_32():
    assert {varied_size((416, 416), key) for key in range(300)} == {
        (s, s) for s in range(288, 577, 32)
    }
