"""Measuring protection by the outputs of real models."""

from atfs_sdk.extras import needs_extra

with needs_extra("torch"):
    from atfs_sdk.evaluate.comparison import Comparison
    from atfs_sdk.evaluate.identity import IdentityComparison
    from atfs_sdk.evaluate.verdict import Verdict, verify, verify_directories

__all__ = ["Comparison", "IdentityComparison", "Verdict", "verify", "verify_directories"]
