"""Clips on disk, as directories of numbered frames."""

import cv2
import numpy as np
from stills import render_disc, render_view


def write_frames(directory, images, name="{}.png"):
    """`images` are float RGB."""
    directory.mkdir(parents=True)
    for number, image in enumerate(images):
        data = (image[..., ::-1] * 255).round().astype(np.uint8)
        cv2.imwrite(str(directory / name.format(number)), data)


def render_ball_over_pan(count, size):
    """A photograph that drifts right, and a ball that rolls the other way."""
    images = []
    for time in range(count):
        large = render_view(1.8 * time, 0.45 * time, (3 * size[0], 3 * size[1]), "astronaut")
        background = cv2.resize(large, size, interpolation=cv2.INTER_AREA)
        ball = render_disc(
            0.75 * size[0] - 0.7 * time, size[1] / 2 + 6 * np.sin(time / 12), 9, size
        )
        images.append(background + ball * (np.float32([0.1, 0.4, 0.9]) - background))
    return images


def write_pan(directory, count, size, name="coffee", speed=1.0):
    write_frames(directory, [render_view(speed * time, 0, size, name) for time in range(count)])
