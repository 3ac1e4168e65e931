"""Darknet's gradients for one image, slot by slot. A truth is (class, x, y, w, h)."""

import itertools
import math

import numpy as np


def sigmoid(t):
    return 1 / (1 + math.exp(-t))


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def overlap(a, b, axis):
    low = max(a[axis] - a[axis + 2] / 2, b[axis] - b[axis + 2] / 2)
    return min(a[axis] + a[axis + 2] / 2, b[axis] + b[axis + 2] / 2) - low


def iou(a, b):
    shared = max(overlap(a, b, 0), 0) * max(overlap(a, b, 1), 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def extended_iou(kind, a, b):
    plain, hull = iou(a, b), [a[k + 2] + b[k + 2] - overlap(a, b, k) for k in (0, 1)]
    union = (a[2] * a[3] + b[2] * b[3]) / (1 + plain)
    distance = ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (hull[0] ** 2 + hull[1] ** 2)
    v = 4 / math.pi**2 * (math.atan(b[2] / b[3]) - math.atan(a[2] / a[3])) ** 2
    return (
        plain
        - {
            "iou": 0,
            "giou": (hull[0] * hull[1] - union) / (hull[0] * hull[1]),
            "diou": distance,
            "ciou": distance + v / (1 - plain + v) * v,
        }[kind]
    )


def yolo(raw, truths, size, anchors, mask, **keys):
    (_, height, width), s = raw.shape, keys.get("scale_x_y", 1)
    t = raw.reshape(len(mask), -1, height, width)
    gradient, assigned = np.zeros_like(t), {}

    def box(values, a, j, i):
        x, y = (s * sigmoid(value) - (s - 1) / 2 for value in values[:2])
        w, h = (anchors[mask[a]][k] * math.exp(values[2 + k]) / size[k] for k in (0, 1))
        return (i + x) / width, (j + y) / height, w, h

    for a, j, i in itertools.product(range(len(mask)), range(height), range(width)):
        fits = [iou(box(t[a, :4, j, i], a, j, i), truth[1:]) for truth in truths]
        if max(fits, default=0) <= keys.get("ignore_thresh", 0.5):
            gradient[a, 4, j, i] = sigmoid(t[a, 4, j, i])
        if max(fits, default=0) > keys.get("truth_thresh", 1):
            assigned.setdefault((a, j, i), []).append(truths[np.argmax(fits)])
    for truth in truths:
        fits = [iou((0, 0, w / size[0], h / size[1]), (0, 0, *truth[3:])) for w, h in anchors]
        for a, anchor in enumerate(mask):
            if anchor == np.argmax(fits) or fits[anchor] > keys.get("iou_thresh", 1):
                assigned.setdefault((a, int(truth[2] * height), int(truth[1] * width)), []).append(
                    truth
                )
    for (a, j, i), own in assigned.items():
        values, classes = t[a, :, j, i], {truth[0] for truth in own}
        gradient[a, 4, j, i] = sigmoid(values[4]) - 1
        for c in range(len(values) - 5):
            gradient[a, 5 + c, j, i] = sigmoid(values[5 + c]) - (c in classes)
        for _, *true in own:
            if keys.get("iou_loss", "mse") == "mse":
                predicted = box(values, a, j, i)
                errors = [(predicted[0] - true[0]) * width, (predicted[1] - true[1]) * height]
                errors += [math.log(predicted[k] / true[k]) for k in (2, 3)]
                part = np.array(errors) * (2 - true[2] * true[3]) * keys.get("iou_normalizer", 1)
            else:  # the true derivative, by central differences, at weight 2
                nudged = [
                    [
                        extended_iou(keys["iou_loss"], box(values[:4] + sign * step, a, j, i), true)
                        for sign in (1, -1)
                    ]
                    for step in 1e-6 * np.eye(4)
                ]
                part = np.array([-2 * (up - down) / 2e-6 for up, down in nudged])
            gradient[a, :4, j, i] += part / (len(classes) if keys.get("iou_thresh", 1) < 1 else 1)
    gradient[:, 4] *= keys.get("obj_normalizer", 1)
    return gradient.reshape(raw.shape)


def region(raw, truths, seen, anchors, **keys):
    _, height, width = raw.shape
    t = raw.reshape(len(anchors), -1, height, width)
    gradient = np.zeros_like(t)

    def box(a, j, i):
        x, y, w, h = t[a, :4, j, i]
        sides = anchors[a][0] * math.exp(w) / width, anchors[a][1] * math.exp(h) / height
        return (i + sigmoid(x)) / width, (j + sigmoid(y)) / height, *sides

    def through_sigmoid(value, target):
        return (sigmoid(value) - target) * sigmoid(value) * (1 - sigmoid(value))

    def pull(a, j, i, true, scale):
        gradient[a, 0, j, i] = scale * through_sigmoid(t[a, 0, j, i], true[0] * width - i)
        gradient[a, 1, j, i] = scale * through_sigmoid(t[a, 1, j, i], true[1] * height - j)
        gradient[a, 2, j, i] = scale * (t[a, 2, j, i] - math.log(true[2] * width / anchors[a][0]))
        gradient[a, 3, j, i] = scale * (t[a, 3, j, i] - math.log(true[3] * height / anchors[a][1]))

    for a, j, i in itertools.product(range(len(anchors)), range(height), range(width)):
        if all(iou(box(a, j, i), truth[1:]) <= keys.get("thresh", 0.5) for truth in truths):
            gradient[a, 4, j, i] = keys.get("noobject_scale", 1) * through_sigmoid(t[a, 4, j, i], 0)
        if seen < 12_800:
            prior = (
                (i + 0.5) / width,
                (j + 0.5) / height,
                anchors[a][0] / width,
                anchors[a][1] / height,
            )
            pull(a, j, i, prior, 0.01)
    for label, *true in truths:
        i, j = int(true[0] * width), int(true[1] * height)
        shapes = [
            (w / width, h / height) if keys.get("bias_match") else box(a, j, i)[2:]
            for a, (w, h) in enumerate(anchors)
        ]
        a = np.argmax([iou((0, 0, *shape), (0, 0, *true[2:])) for shape in shapes])
        pull(a, j, i, true, keys.get("coord_scale", 1) * (2 - true[2] * true[3]))
        target = iou(box(a, j, i), true) if keys.get("rescore") else 1
        gradient[a, 4, j, i] = keys.get("object_scale", 1) * through_sigmoid(t[a, 4, j, i], target)
        logits = t[a, 5:, j, i]
        chances = softmax(logits) if keys.get("softmax") else np.array([sigmoid(v) for v in logits])
        gradient[a, 5:, j, i] = keys.get("class_scale", 1) * (chances - np.eye(len(logits))[label])
    return gradient.reshape(raw.shape)


def detection(raw, truths, side, num, classes, **keys):
    t, cells, taken = raw.flatten(), side * side, set()
    gradient = np.zeros_like(t)
    for slot in range(cells * num):
        gradient[cells * classes + slot] = keys.get("noobject_scale", 1) * t[cells * classes + slot]
    for label, x, y, w, h in truths:
        cell = int(y * side) * side + int(x * side)
        if cell in taken:
            continue
        taken.add(cell)
        own = slice(cell * classes, (cell + 1) * classes)
        chances = softmax(t[own]) if keys.get("softmax") else t[own]
        gradient[own] = keys.get("class_scale", 1) * (chances - np.eye(classes)[label])
        true, power = (x * side % 1 / side, y * side % 1 / side, w, h), 2 if keys.get("sqrt") else 1
        starts = [cells * (classes + num) + 4 * (cell * num + b) for b in range(num)]
        boxes = [
            (t[k] / side, t[k + 1] / side, t[k + 2] ** power, t[k + 3] ** power) for k in starts
        ]
        fits = [iou(box, true) for box in boxes]
        best = (
            np.argmax(fits) if max(fits) > 0 else np.argmin([math.dist(box, true) for box in boxes])
        )
        place, target = (
            cells * classes + cell * num + best,
            fits[best] if keys.get("rescore") else 1,
        )
        gradient[place] = keys.get("object_scale", 1) * (t[place] - target)
        wanted = x * side % 1, y * side % 1, w ** (1 / power), h ** (1 / power)
        for k in range(4):
            gradient[starts[best] + k] = keys.get("coord_scale", 1) * (
                t[starts[best] + k] - wanted[k]
            )
    return gradient.reshape(raw.shape)
