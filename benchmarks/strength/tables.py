"""Every table: its photos, methods, models and scenarios. The sizes suit one CPU core."""

from dataclasses import replace

from benchmarks.strength import scenarios
from benchmarks.strength.alignment import Alignment
from benchmarks.strength.comparisons import Comparison
from benchmarks.strength.dreambooth import FineTuning
from benchmarks.strength.fairness import Fairness
from benchmarks.strength.groups import GroupStrength
from benchmarks.strength.hashes import Hashes
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads
from benchmarks.strength.scenarios import Scenario
from benchmarks.strength.verification import PassRate

_LONDON = ("london_013_08", "london_061_03", "london_099_03")
_PORTRAITS = ("congress_A000370", "congress_C001067", *_LONDON)
_SCENES = ("kodak_03", "kodak_09", "kodak_22")
_PIER = "large_sunset_pier"

_EIGHT = Uploads((*_PORTRAITS, *_SCENES), 256)
_FOUR = Uploads(("congress_A000370", "london_013_08", "london_061_03", "kodak_22"), 256)
_TWO = Uploads(("congress_A000370", "london_013_08"), 256)
_LARGE = Uploads((*_LONDON, _PIER), 1080, jpeg=85)
_CAMERA = Uploads((_PIER,), 2828, jpeg=90)  # 12 megapixels
_SMALL = Uploads(_LONDON, 128)
_TINY = Uploads(_LONDON[:2], 96)

_SD, _GAN, _VQ = ("sd",), ("gan",), ("vq",)
_ALL_THREE = _SD + _GAN + _VQ
_UNSEEN = ("unseen gan", "unseen vq")
_SCORED = _ALL_THREE + _UNSEEN

_FAST, _STRIPES = Method("`fast`"), Method("`stripes`")
_GRAIN = Method("unconstrained grain")
_HALF_NOISE = Method("half noise")
_STEPS, _FEW_STEPS = 40, 20
_STRONG = Method("`strong`", _SD, _STEPS)
_PHOTOGUARD = Method("PhotoGuard", _SD, _STEPS)
_ANTI_FORGERY = Method("Anti-Forgery", _GAN, 100)  # Its steps are too short for fewer to count.
_PAPER = Method("`paper`", _SD + _GAN, _STEPS)
_QUICK_PAPER = Method("`paper`", _ALL_THREE, _FEW_STEPS)

_AT_512 = Scenario("an editor at 512", 512)
_CROPPED = Scenario("a crop to 91%, at 512", 512, "crop91")
_ATTACKS = (
    scenarios.CROP,
    scenarios.SMALLER,
    scenarios.SCREENSHOT,
    scenarios.JPEG_75,
    scenarios.PURIFIER,
)


def _list_joint_methods(against):
    return [Method(name, against, _STEPS) for name in ("naive joint", "PCGrad", "`paper`")]


TABLES = {
    "families": Comparison(
        _EIGHT,
        (_HALF_NOISE, _FAST, Method("`fast`, unmasked"), _STRIPES),
        ("sd", "sdxl", "taef2", *_GAN, *_VQ, *_UNSEEN),
    ),
    "served": Comparison(
        _LARGE, (_FAST, _STRIPES), scenarios=(_AT_512, _CROPPED), shows=("growth",)
    ),
    "groups": GroupStrength(Uploads((), 256), (_FAST, _GRAIN), people_per_group=4),
    "served-small-models": Comparison(_LARGE, (_FAST,), (*_GAN, *_VQ, *_UNSEEN), (_AT_512,)),
    "other-sizes": Comparison(
        _LARGE,
        (_FAST,),
        scenarios=tuple(Scenario(f"an editor at {side}", side) for side in (448, 640)),
    ),
    "camera": Comparison(_CAMERA, (_FAST, _STRIPES), scenarios=(_AT_512,), shows=("growth",)),
    "camera-sdxl": Comparison(
        _CAMERA, (_GRAIN,), ("sdxl",), (Scenario("an editor at 1024", 1024),)
    ),
    "attacks": Comparison(
        _FOUR, (_FAST, _STRIPES), scenarios=(scenarios.DIRECT, *_ATTACKS, scenarios.SUBTRACTED)
    ),
    "survive-jpeg": Comparison(
        _FOUR,
        (
            Method("`fast`, `survive_jpeg=75`"),
            Method("`fast`, `survive_jpeg=75`, unmasked"),
            Method("`stripes`, `survive_jpeg=75`, unmasked"),
        ),
        scenarios=(scenarios.JPEG_75,),
    ),
    "strong": Comparison(_TWO, (_STRONG,), scenarios=(scenarios.DIRECT, *_ATTACKS)),
    "strong-served": Comparison(
        replace(_LARGE, names=_LONDON[:1]),
        (_STRONG,),
        scenarios=(_AT_512, Scenario("an editor at 448", 448)),
        shows=("growth",),
    ),
    "strong-joint": Comparison(
        replace(_TWO, names=_TWO.names[:1]), (replace(_STRONG, against=_ALL_THREE),), _SCORED
    ),
    "strong-unmasked": Comparison(
        replace(_SMALL, names=_LONDON[:2]),
        (replace(_PHOTOGUARD, steps=100), replace(_STRONG, name="`strong`, unmasked")),
        _SD + _UNSEEN,
        shows=("ms_ssim",),
    ),
    "fairness": Fairness(Uploads((), 512), (_FAST, _STRIPES, _HALF_NOISE)),
    "hashes": Hashes(Uploads((), 512), (_FAST, _STRIPES)),
    "verify-portraits": PassRate(Uploads(_PORTRAITS, 256), (_FAST,)),
    "verify-scenes": PassRate(Uploads((*_SCENES, "kodak_16"), 256), (_FAST,)),
    "verify-served": PassRate(_LARGE, (_FAST,)),
    "verify-camera": PassRate(replace(_CAMERA, names=(_PIER, "jpeg_iphone6_gps")), (_FAST,)),
    "baselines": Comparison(
        _SMALL,
        (
            _PHOTOGUARD,
            Method("Mist (textural)", _SD, _STEPS),
            _ANTI_FORGERY,
            Method("PGD", _VQ, _STEPS),
            *_list_joint_methods(_SD + _GAN),
            *_list_joint_methods(_SD + _VQ),
        ),
        _SCORED,
        shows=("seconds", "ms_ssim"),
    ),
    "presets": Comparison(
        _SMALL,
        (*(replace(_STRONG, against=_SD + other) for other in (_GAN, _VQ)), _FAST, _STRIPES),
        _SCORED,
        shows=("ms_ssim",),
    ),
    "robustness": Comparison(
        _SMALL,
        (_PHOTOGUARD, _PAPER),
        _SD + _UNSEEN,
        (
            scenarios.DIRECT,
            scenarios.CROP,
            scenarios.SCREENSHOT,
            scenarios.JPEG_75,
            scenarios.PURIFIER,
        ),
    ),
    "anti-forgery": Comparison(
        _TINY, (_ANTI_FORGERY, replace(_ANTI_FORGERY, name="Anti-Forgery, as published")), _SCORED
    ),
    "ablation": Comparison(
        _TINY,
        tuple(
            replace(_QUICK_PAPER, name=name)
            for name in (
                "`paper`",
                "shared target, raw",
                "separate targets, normalised",
                "own losses, normalised",
                "naive joint",
            )
        ),
        _SCORED,
    ),
    "alignment": Alignment(_TINY, (Method("noise"), _QUICK_PAPER), _ALL_THREE),
    "budgets": Comparison(
        _TINY, tuple(replace(_QUICK_PAPER, levels=levels) for levels in (2, 6, 16)), _SCORED
    ),
    "steps": Comparison(
        _TINY, tuple(replace(_QUICK_PAPER, steps=steps) for steps in (20, 40, 100)), _SCORED
    ),
    "fine-tuning": FineTuning(
        Uploads(_PORTRAITS, 512), (Method("noise"), _PHOTOGUARD, _PAPER, _STRONG, _FAST)
    ),
}
