"""The CQT's relative L2 distance from librosa's, on the first second of each recording.

python benchmarks/cqt_error.py FOLDER...
"""

import sys
import warnings

import librosa
import numpy as np
from numpy.linalg import norm

import kagglekit as kk

warnings.simplefilter("ignore")
for folder in sys.argv[1:]:
    waves = np.stack([kk.audio.load(path, 32000, duration=1) for path in kk.audio.find(folder)])
    waves = waves[waves.any(1)]
    theirs = np.abs(librosa.cqt(waves, sr=32000, hop_length=256, fmin=18, n_bins=95))
    error = kk.features.CQT(hop_length=256, f_min=18, n_bins=95)(waves).numpy() - theirs
    each = norm(error, axis=(1, 2)) / norm(theirs, axis=(1, 2))
    print(
        f"{folder}: {norm(error) / norm(theirs):.1%} over {len(waves)} clips, at worst "
        f"{each.max():.1%}, {(each > 0.03).sum()} over 3%"
    )
