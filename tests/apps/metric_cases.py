"""Frames to check the metrics on. Run it with scikit-image installed to write their scores:

python tests/apps/metric_cases.py > tests/data/metrics.json
"""

import json

import numpy as np

SHAPES = [(12, 12, 3), (32, 48, 3), (16, 12, 1)]


def clip(shape):
    """[7, H, W, C] bytes: a frame, and six to compare it with."""
    random = np.random.RandomState(shape[1])  # whose stream NumPy never changes
    y, x, channel = np.indices(shape)
    first = 128 + 100 * np.sin(x / 3 + channel) * np.cos(y / 4)
    first[:11, :11] = 250  # flat and bright, where a variance loses most digits
    one_pixel = first.copy()
    one_pixel[5, 6, 0] -= 9
    others = [
        one_pixel,
        first + random.normal(0, 6, shape),
        np.roll(first, 2, axis=1),
        255 - first,
        np.zeros(shape),
        random.uniform(0, 255, shape),
    ]
    return np.clip([first, *others], 0, 255).astype(np.uint8)


if __name__ == "__main__":
    import skimage
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    conventions = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    scores = []
    for first, *others in (clip(shape) / 255 for shape in SHAPES):
        psnr = [peak_signal_noise_ratio(other, first, data_range=1) for other in others]
        ssim = [
            structural_similarity(other, first, data_range=1, channel_axis=-1, **conventions)
            for other in others
        ]
        scores.append({"psnr": psnr, "ssim": ssim})
    print(json.dumps({"scikit-image": skimage.__version__, "scores": scores}))
